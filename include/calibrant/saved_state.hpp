// Running state as bytes for a checkpoint. A restored run gives the same bits as an unbroken one.
#pragma once

#include <string>
#include <string_view>

#include <calibrant/detail/host/state_format.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// The bytes of any state that can be saved, for `load`.
template <class State>
std::string save(const State& state) {
  detail::state_writer members;
  members(state);
  return detail::seal_state(detail::state_access::kind<State>, members.bytes);
}

/// The name of the type that was saved. Throws `error` if the bytes are damaged, truncated or
/// newer.
inline std::string saved_kind(std::string_view bytes) {
  detail::state_reader in(detail::unseal_state(bytes));
  return std::string(in.take(in.word()));
}

/// Throws `error` as `saved_kind` does, and if the bytes hold another type or impossible values.
template <class State>
State load(std::string_view bytes) {
  constexpr std::string_view wanted = detail::state_access::kind<State>;
  detail::state_reader in(detail::unseal_state(bytes));
  const std::string_view kind = in.take(in.word());
  if (kind != wanted) detail::fail("the saved state is a ", kind, ", not a ", wanted);
  auto state = detail::state_access::blank<State>();
  try {
    in(state);
    if (!in.finished()) detail::fail("it goes on after its last member");
  } catch (const error& fault) {
    detail::fail("the saved ", wanted, " is not valid: ", fault.what());
  }
  return state;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE
