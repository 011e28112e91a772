// Arrays that outlive a call on the back end, and the copies between them and the caller's.
#pragma once

#include <span>
#include <vector>

#include <calibrant/detail/engine/call.hpp>
#include <calibrant/detail/logits/rows.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class To, class From>
CALIBRANT_INLINE To converted(From value) {
  if constexpr (std::is_class_v<To> || std::is_class_v<From>) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// A null list of rows stands for 0, 1, 2 and so on.
template <class From, class To>
struct copy_rows {
  logit_rows<const From> from;
  logit_rows<To> to;
  const index_t* from_rows;
  const index_t* to_rows;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const logit_slice<const From> source = from.row(from_rows == nullptr ? task : from_rows[task]);
    const logit_slice<To> target = to.row(to_rows == nullptr ? task : to_rows[task]);
    team.each(0, target.length, [&](index_t i) { target[i] = converted<To>(source[i]); });
  }
};

template <class T>
struct fill_rows {
  logit_rows<T> to;
  float value;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t row) const {
    const logit_slice<T> target = to.row(row);
    team.each(0, target.length, [&](index_t i) { target[i] = converted<T>(value); });
  }
};

/// Takes an array with one value for each row as rows of length 1.
template <class View>
logit_rows<typename View::element_type> single_rows(const View& array) {
  if (array.rank() == 0) return wide_rows(array);
  return {as_strided(array), 1, 1, 1};
}

template <class Backend>
class buffers {
 public:
  template <class T>
  using array_of = view<T, typename Backend::space>;

  /// Only one of each may be in use on a back end.
  static buffers for_batch(Backend& on) { return {on, access::runtime(on).for_head().for_batch}; }
  static buffers for_chunk(Backend& on) { return {on, access::runtime(on).for_head().for_chunk}; }

  /// Waits for the work so far. Then `make` hands out the same memory again.
  void rewind() {
    static_cast<void>(call<Backend>(on_).finish().get());
    used_ = 0;
  }

  template <class T>
  array_of<T> make(const dimensions& shape) {
    const auto bytes = static_cast<std::size_t>(element_count(shape)) * sizeof(T);
    if (used_ == held_.size()) held_.emplace_back();
    auto& held = held_[used_++];
    if (held.size() < bytes) {
      held = {};
      held = access::runtime(on_).make_buffer(bytes);
    }
    return {reinterpret_cast<T*>(held.data()), shape};
  }

  template <class T>
  array_of<T> upload(std::span<const T> values) {
    const array_of<T> array = make<T>({values.size()});
    if (!values.empty())
      access::runtime(on_).upload(array.data(), values.data(), values.size_bytes());
    return array;
  }

  /// Copies an array that `make` returned to the host.
  template <class T>
  std::vector<T> download(const array_of<T>& array) {
    std::vector<T> values(static_cast<std::size_t>(array.size()));
    if (!values.empty())
      access::runtime(on_).download(values.data(), array.data(), values.size() * sizeof(T));
    return values;
  }

  /// Copies any array with one value for each row to the host, as T.
  template <class T, class View>
  std::vector<T> fetch(const View& array) {
    const array_of<T> flat = make<T>({array.size()});
    copy(array.size(), single_rows(array), single_rows(flat));
    return download(flat);
  }

  /// Some rows of an array, or none if it is absent.
  template <class T, class From>
  array_of<T> gather(logit_rows<From> from, const array_of<index_t>& rows, bool wide) {
    if (from.starts.data == nullptr && from.stride == 0) return array_of<T>(absent{});
    const array_of<T> part =
        make<T>(wide ? dimensions{rows.size(), from.length} : dimensions{rows.size()});
    copy(rows.size(), from, wide ? wide_rows(part) : single_rows(part), rows.data());
    return part;
  }

  template <class From, class To>
  void copy(index_t count, logit_rows<From> from, logit_rows<To> to,
            const index_t* from_rows = nullptr, const index_t* to_rows = nullptr) {
    if (to.starts.data == nullptr) return;
    call<Backend>(on_).for_each_team(
        count,
        copy_rows<std::remove_const_t<From>, To>{
            {from.starts.read_only(), from.length, from.stride, 1}, to, from_rows, to_rows},
        to.length);
  }

  template <class T>
  void fill(index_t count, logit_rows<T> to, float value) {
    if (to.starts.data != nullptr)
      call<Backend>(on_).for_each_team(count, fill_rows<T>{to, value}, to.length);
  }

 private:
  using buffer_list = std::vector<typename Backend::runtime_type::buffer>;

  buffers(Backend& on, buffer_list& held) : on_(on), held_(held) {}

  Backend& on_;
  buffer_list& held_;
  std::size_t used_ = 0;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
