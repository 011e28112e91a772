// The suite on the CPU back end: each instruction set, serial and threaded.
#pragma once

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include <calibrant/backend/cpu.hpp>

#include "variant.hpp"

namespace conformance {

using backend_type = calibrant::backend::cpu;

inline std::vector<variant<backend_type>> variants() {
  using calibrant::backend::isa;
  std::vector<variant<backend_type>> all;
  for (const isa set : {isa::portable, isa::neon, isa::avx2, isa::avx512}) {
    for (const int threads : {1, 3}) {
      // A grain of 1 sends even the smallest case through the threads.
      all.push_back({std::string(name(set)) + (threads == 1 ? "-serial" : "-threaded"),
                     available(set) ? "" : "this processor lacks the instruction set", [=] {
                       return std::make_unique<backend_type>(calibrant::backend::cpu_settings{
                           .threads = threads, .isa = set, .grain = 1});
                     }});
    }
  }
  return all;
}

inline void copy_bytes(backend_type& /*on*/, void* target, const void* source, std::size_t bytes) {
  std::memcpy(target, source, bytes);
}

}  // namespace conformance
