// The bytes of saved state. docs/reference/saved-state.md specifies them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <calibrant/core/error.hpp>
#include <calibrant/detail/base/meta.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A state befriends this, and keeps three members private:
///   kind                          its name in a file
///   each_member(self, visit)      calls `visit(members...)`; changing it needs a new version
///   check_loaded()                throws `error` if the members do not fit together
struct state_access {
  template <class State>
  static constexpr std::string_view kind = State::kind;

  template <class State, class Visitor>
  static void each_member(State& state, Visitor& visit) {
    State::each_member(state, visit);
  }

  template <class State>
  static void check_loaded(const State& state) {
    state.check_loaded();
  }

  template <class State>
  static State blank() {
    return State();
  }
};

/// CRC-32, as zlib computes it.
inline std::uint32_t checksum(std::string_view bytes) {
  static constexpr auto remainders = [] {
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t rest = byte;
      for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1U) ^ ((rest & 1U) * 0xedb88320U);
      table[byte] = rest;
    }
    return table;
  }();
  std::uint32_t rest = ~0U;
  for (const char byte : bytes) {
    rest = remainders[(rest ^ static_cast<unsigned char>(byte)) & 0xffU] ^ (rest >> 8U);
  }
  return ~rest;
}

inline constexpr std::size_t word_bytes = 8;

class state_writer {
 public:
  std::string bytes;

  void operator()(const auto&... members) { (write(members), ...); }

 private:
  template <class T>
  void write(const T& value) {
    if constexpr (std::is_class_v<T>) {
      state_access::each_member(value, *this);
    } else if constexpr (std::is_same_v<T, double>) {
      write(bit_cast<std::uint64_t>(value));
    } else {
      const auto word = static_cast<std::uint64_t>(value);
      for (unsigned shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(word >> shift);
    }
  }

  template <class T>
  void write(const std::vector<T>& values) {
    write(values.size());
    for (const T& value : values) write(value);
  }

  void write(const std::string& text) {
    write(text.size());
    bytes += text;
  }
};

class state_reader {
 public:
  explicit state_reader(std::string_view bytes) : rest_(bytes) {}

  void operator()(auto&... members) { (read(members), ...); }

  [[nodiscard]] bool finished() const { return rest_.empty(); }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) fail("it ends before its last member");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::uint64_t word() {
    std::uint64_t value = 0;
    unsigned shift = 0;
    for (const char byte : take(word_bytes)) {
      value |= std::uint64_t{static_cast<unsigned char>(byte)} << shift;
      shift += 8;
    }
    return value;
  }

 private:
  template <class T>
  void read(T& value) {
    if constexpr (std::is_class_v<T>) {
      state_access::each_member(value, *this);
      state_access::check_loaded(value);
    } else if constexpr (std::is_same_v<T, double>) {
      value = bit_cast<double>(word());
    } else {
      const std::uint64_t stored = word();
      value = static_cast<T>(stored);
      if (static_cast<std::uint64_t>(value) != stored) fail("a member does not fit its type");
    }
  }

  template <class T>
  void read(std::vector<T>& values) {
    const std::uint64_t count = word();
    if (count > rest_.size() / word_bytes) fail("a list is longer than the data that is left");
    values.resize(count);
    for (T& value : values) read(value);
  }

  void read(std::string& text) { text = take(word()); }

  std::string_view rest_;
};

inline constexpr std::string_view state_magic = "CALIBRNT";
inline constexpr std::uint64_t state_version = 1;

inline std::string seal_state(std::string_view kind, std::string_view members) {
  state_writer out{std::string(state_magic)};
  out(state_version, state_magic.size() + 4 * word_bytes + kind.size() + members.size(),
      kind.size());
  out.bytes.append(kind).append(members);
  out(checksum(out.bytes));
  return out.bytes;
}

/// Checks the frame, and returns what lies within: the kind, and then the members.
inline std::string_view unseal_state(std::string_view bytes) {
  if (!bytes.starts_with(state_magic.substr(0, bytes.size()))) {
    fail("this is not state saved by Calibrant");
  }
  constexpr std::size_t header = state_magic.size() + 2 * word_bytes;
  if (bytes.size() < header + word_bytes) {
    fail("the saved state is truncated: it has only ", bytes.size(), " bytes");
  }
  state_reader in(bytes.substr(state_magic.size()));
  const std::uint64_t version = in.word();
  const std::uint64_t size = in.word();
  if (version > state_version) {
    fail("the saved state has format version ", version, ", newer than this library's ",
         state_version, "; upgrade Calibrant to read it");
  }
  if (bytes.size() < size) {
    fail("the saved state is truncated: it has ", bytes.size(), " of its ", size, " bytes");
  }
  const std::string_view covered = bytes.substr(0, size - word_bytes);
  if (version == 0 || size < header + word_bytes ||
      state_reader(bytes.substr(covered.size())).word() != checksum(covered)) {
    fail("the saved state is damaged: its checksum does not match");
  }
  if (bytes.size() > size) {
    fail("the saved state ends after ", size, " of these ", bytes.size(),
         " bytes; if another state follows it, load each by itself");
  }
  return covered.substr(header);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
