// The library's side of the GPU table. table.py calls these on PyTorch's tensors, so that the
// library and its rivals are timed in one process. Each enqueues its work on the default stream.
#include <map>
#include <optional>

#include <calibrant/advantage/broadcast.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/backend/cuda.cuh>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/token_stats.hpp>

using namespace calibrant;

namespace {

backend::cuda& on() {
  static backend::cuda shared;
  return shared;
}

const group_index<backend::cuda>& groups_of_eight(index_t rows) {
  static std::map<index_t, group_index<backend::cuda>> made;
  return made.try_emplace(rows, on(), fixed_groups{rows, 8}).first->second;
}

std::optional<result<backend::cuda>> last;

}  // namespace

extern "C" {

index_t state_bytes() {
  return sizeof(softmax_state);
}

/// Ends the process with the error's message if the last job's data was bad.
void check_last() noexcept {
  last.value().get();
  last.reset();
}

void forward(index_t rows, index_t vocabulary, const bfloat16* logits, const index_t* tokens,
             float* logprobs, float* entropy, softmax_state* states) noexcept {
  last = token_stats{}(on(), device_view(logits, {rows, vocabulary}), device_view(tokens, {rows}),
                       output::logprobs = device_view(logprobs, {rows}),
                       output::entropy = device_view(entropy, {rows}),
                       output::states = device_view(states, {rows}));
}

void backward(index_t rows, index_t vocabulary, const bfloat16* logits, const index_t* tokens,
              const softmax_state* states, const float* upstream, bfloat16* gradient) noexcept {
  last = token_stats{}.backward(on(), device_view(logits, {rows, vocabulary}),
                                device_view(tokens, {rows}), device_view(states, {rows}),
                                device_view(gradient, {rows, vocabulary}),
                                column::logprobs_gradient = device_view(upstream, {rows}),
                                column::entropy_gradient = device_view(upstream, {rows}));
}

void trac(index_t rows, index_t tokens, const float* rewards, const float* pass_rates,
          const bool* mask, const float* student, const float* teacher, const float* entropy,
          float* advantages) noexcept {
  const batch data(groups_of_eight(rows), column::reward = device_view(rewards, {rows}),
                   column::teacher_pass_rate = device_view(pass_rates, {rows}),
                   column::mask = device_view(mask, {rows, tokens}),
                   column::logprobs = device_view(student, {rows, tokens}),
                   column::teacher_logprobs = device_view(teacher, {rows, tokens}),
                   column::teacher_entropy = device_view(entropy, {rows, tokens}));
  last = recipes::trac()(on(), data, device_view(advantages, {rows, tokens}));
}

void grpo(index_t rows, index_t tokens, const float* rewards, const bool* mask,
          float* advantages) noexcept {
  const batch data(groups_of_eight(rows), column::reward = device_view(rewards, {rows}),
                   column::mask = device_view(mask, {rows, tokens}));
  last = pipeline(advantage::grpo{}, advantage::broadcast{})(
      on(), data, device_view(advantages, {rows, tokens}));
}

void gae(index_t rows, index_t tokens, const bool* mask, const float* rewards, const float* values,
         float* advantages, float* returns) noexcept {
  const batch data(column::mask = device_view(mask, {rows, tokens}),
                   column::token_rewards = device_view(rewards, {rows, tokens}),
                   column::values = device_view(values, {rows, tokens}));
  last = pipeline(advantage::gae{.gamma = 0.99, .lambda = 0.95})(
      on(), data, device_view(advantages, {rows, tokens}),
      output::returns = device_view(returns, {rows, tokens}));
}

}  // extern "C"
