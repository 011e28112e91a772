// The exceptions that the library throws.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include <calibrant/config.hpp>
#include <calibrant/detail/base/communicator.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// A wrong shape or setting. Thrown by the call itself, before any output is written.
class error : public std::invalid_argument {
 public:
  /// Takes the message.
  explicit error(const std::string& cause) : error(cause.c_str()) {}
  /// Takes the message.
  explicit error(const char* cause) : std::invalid_argument(cause) {
    detail::errors_of_thread.add(cause);
  }
};

/// A bad value in the data. Thrown by `result::get`; the call's outputs are then unspecified.
class data_error : public error {
 public:
  /// The library makes these.
  data_error(const std::string& place, const std::string& cause, const char* argument, index_t row,
             index_t position, const char* position_unit = "")
      : error(detail::message(place, ": ", cause)),
        argument_(argument),
        row_(row),
        position_(position),
        position_unit_(position_unit),
        cause_start_(place.size() + 2) {}

  /// The column or argument that holds the value.
  [[nodiscard]] std::string_view argument() const noexcept { return argument_; }
  /// Its rollout or its row of logits, or -1 if the fault is the whole batch's.
  [[nodiscard]] index_t row() const noexcept { return row_; }
  /// Its token or vocabulary entry within that row, or -1 if the row has one value.
  [[nodiscard]] index_t position() const noexcept { return position_; }
  /// What `position` counts, such as "token".
  [[nodiscard]] const char* position_unit() const noexcept { return position_unit_; }
  /// What is wrong with it.
  [[nodiscard]] std::string_view cause() const noexcept { return what() + cause_start_; }

 private:
  const char* argument_;
  index_t row_;
  index_t position_;
  const char* position_unit_;
  std::size_t cause_start_;
};

namespace detail {

[[noreturn]] __attribute__((cold, noinline)) inline void throw_joined(
    std::initializer_list<message_part> parts) {
  throw error(join_parts(parts));
}

template <class... Parts>
[[noreturn]] __attribute__((cold, noinline)) void fail(Parts... parts) {
  throw_joined({message_part(parts)...});
}

}  // namespace detail

/// Throws `error`, with these texts and numbers as its message.
template <class... Parts>
[[noreturn]] void throw_error(Parts... parts) {
  detail::fail(parts...);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE
