// A fitted table, copied to a back end's memory once and then shared by the copies of a stage.
#pragma once

#include <memory>
#include <type_traits>
#include <vector>

#include <calibrant/detail/engine/call.hpp>

namespace calibrant::detail {

template <class T, class Space>
class resident {
 public:
  template <back_end Backend>
  resident(Backend& on, const std::vector<T>& values) {
    const std::size_t bytes = values.size() * sizeof(T);
    using buffer = typename Backend::runtime_type::buffer;
    const auto owner = std::make_shared<buffer>(access::runtime(on).make_buffer(bytes));
    if (bytes > 0) access::runtime(on).upload(owner->data(), values.data(), bytes);
    data_ = {owner, reinterpret_cast<const T*>(owner->data())};
  }

  template <class Context>
  [[nodiscard]] const T* in(const Context& /*work*/) const {
    static_assert(std::is_same_v<typename Context::space, Space>,
                  "calibrant: a fitted stage was made for another back end's memory space");
    return data_.get();
  }

 private:
  std::shared_ptr<const T> data_;
};

}  // namespace calibrant::detail
