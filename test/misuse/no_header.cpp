// A policy for tokens, in a program that has included no shape for tokens.
#include <calibrant/pipeline.hpp>

struct halved {
  static float calibrate_token(float reward) { return reward / 2; }
};

auto without_header() {
#if MISUSE == 1  // include <calibrant/concepts/token_map.hpp>
  return calibrant::pipeline(halved{});
#else
  return halved{};
#endif
}
