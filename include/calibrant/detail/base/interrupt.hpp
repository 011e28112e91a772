// Lets the program around a long call stop it, as Python does on Ctrl-C.
#pragma once

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Throws to stop this thread's call. Only the Python extension sets one.
inline thread_local void (*interrupt_hook)() = nullptr;

/// Long loops call this often, at places from which an exception leaves no state half changed.
inline void allow_interrupt() {
  if (interrupt_hook != nullptr) interrupt_hook();
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
