// The named values that a call reports about its batch.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <calibrant/core/error.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// One number that a call reports.
struct diagnostic {
  /// Such as "flat_groups".
  std::string_view name;
  /// A mean or a share over `count` items, and 0 if there were none. A loss is a total.
  double value = 0;
  /// How many items the value is over, so that those of several calls can be combined.
  double count = 0;
};

/// A short list, in the order of the stages. A name that comes again ends in `_2`, `_3` and so on.
class diagnostics {
 public:
  /// The most that one call reports.
  static constexpr int capacity = 48;

  /// The first entry.
  [[nodiscard]] const diagnostic* begin() const { return entries_; }
  /// One past the last entry.
  [[nodiscard]] const diagnostic* end() const { return entries_ + size_; }

  /// Whether the call reports `name`.
  [[nodiscard]] bool contains(std::string_view name) const { return find(name) != end(); }

  /// The entry. Throws `error` if no stage of the call reports `name`.
  [[nodiscard]] const diagnostic& at(std::string_view name) const {
    const diagnostic* found = find(name);
    if (found != end()) return *found;
    std::string known;
    for (const diagnostic& entry : *this) known += detail::message(" ", entry.name);
    detail::fail("no diagnostic is named ", name, "; this call reports:", known);
  }

  /// The entry's value. Throws as `at` does.
  double operator[](std::string_view name) const { return at(name).value; }

  /// What your own policies have warned of, each as "name: advice". The library's never warn.
  [[nodiscard]] std::vector<std::string> warnings() const {
    std::vector<std::string> all;
    for (int i = 0; i < size_; ++i) {
      if (advice_[i] != nullptr) all.push_back(detail::message(entries_[i].name, ": ", advice_[i]));
    }
    return all;
  }

  /// With `advice`, which must outlive this, the entry is also a warning.
  void push_back(const diagnostic& entry, const char* advice = nullptr) {
    if (size_ == capacity) detail::fail("a call reports at most ", capacity, " diagnostics");
    advice_[size_] = advice;
    entries_[size_++] = entry;
  }

 private:
  [[nodiscard]] const diagnostic* find(std::string_view name) const {
    const diagnostic* entry = begin();
    while (entry != end() && entry->name != name) ++entry;
    return entry;
  }

  diagnostic entries_[capacity];
  const char* advice_[capacity]{};
  int size_ = 0;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
