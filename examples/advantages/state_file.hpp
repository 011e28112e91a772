// The file behind --state: locked, read whole, and replaced in one step.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <calibrant/saved_state.hpp>

#include "input_error.hpp"

namespace advantages {

/// What a state file held when the program started. Its functions throw `input_error`.
class saved_state {
 public:
  /// An empty path, or one with no file yet, holds nothing.
  explicit saved_state(std::string path);

  [[nodiscard]] bool exists() const { return bytes_.has_value(); }
  [[nodiscard]] std::string kind() const { return parse(calibrant::saved_kind); }

  template <class State>
  [[nodiscard]] State as() const {
    return parse(calibrant::load<State>);
  }

  /// Splits off a state of fixed size that follows the first, if there is one.
  template <class State>
  std::optional<State> take_last() {
    const std::string blank = calibrant::save(State());
    if (!bytes_ || bytes_->size() <= blank.size()) return {};
    const std::size_t start = bytes_->size() - blank.size();
    constexpr std::size_t frame = 32;  // the magic, the version and two sizes
    if (bytes_->compare(start, frame, blank, 0, frame) != 0) return {};
    saved_state last = *this;
    last.bytes_ = bytes_->substr(start);
    bytes_->resize(start);
    return last.as<State>();
  }

 private:
  template <class Parsed>
  Parsed parse(Parsed (*read)(std::string_view)) const try {
    return read(bytes_.value());
  } catch (const calibrant::error& fault) {
    refuse(path_, ": ", fault.what());
  }

  std::string path_;
  std::optional<std::string> bytes_;
};

/// Makes runs on one state file take turns. The file itself cannot carry the lock, since it is
/// replaced, so an empty one lies beside it meanwhile.
class state_lock {
 public:
  /// Waits for its turn, and says so.
  explicit state_lock(const std::string& path);
  state_lock(const state_lock&) = delete;
  state_lock& operator=(const state_lock&) = delete;
  ~state_lock();

 private:
  std::string path_;
  int file_ = -1;
};

/// New contents, on disk beside the file. Until `commit`, the file itself is untouched.
class replacement {
 public:
  replacement(const std::string& path, std::string_view bytes);
  replacement(const replacement&) = delete;
  replacement& operator=(const replacement&) = delete;
  ~replacement();

  void commit();

 private:
  std::filesystem::path target_;
  std::string draft_;
};

}  // namespace advantages
