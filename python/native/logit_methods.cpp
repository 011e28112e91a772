// Token statistics, forward and backward.
#include <calibrant/token_stats.hpp>

#include "job.hpp"

namespace NATIVE_PLACE {
namespace {

token_stats settings_of(const job& work) {
  return {work["temperature"], work.whole("vocabulary"), work.whole("first_token")};
}

/// Python holds the states as a contiguous array of words.
view<softmax_state, space> states_of(const job& work, view<const index_t, space> words) {
  const dimensions rows = work.input<index_t>("tokens").shape();
  if (words.size() * index_t{sizeof(index_t)} !=
      detail::element_count(rows) * index_t{sizeof(softmax_state)}) {
    detail::fail("the states do not belong to these tokens");
  }
  return {reinterpret_cast<softmax_state*>(const_cast<index_t*>(words.data())), rows};
}

template <class Action>
diagnostics with_logit_type(const job& work, const Action& action) {
  const element type = work.asked.inputs.at("logits").type;
  if (type == element::float32) return action(float{});
  if (type == element::bfloat16) return action(bfloat16{});
  if (type == element::float16) return action(float16{});
  throw type_error("logits must hold float32, float16 or bfloat16");
}

diagnostics forward(const job& work) {
  return with_logit_type(work, [&](auto logit) {
    return settings_of(work)(work.on, work.input<decltype(logit)>("logits"),
                             work.input<index_t>("tokens"),
                             column::mask = work.input<std::uint8_t>("mask"),
                             output::logprobs = work.output<float>("logprobs"),
                             output::entropy = work.output<float>("entropy"),
                             output::states = states_of(work, work.output<index_t>("states")))
        .get();
  });
}

diagnostics backward(const job& work) {
  return with_logit_type(work, [&](auto logit) {
    return settings_of(work)
        .backward(work.on, work.input<decltype(logit)>("logits"), work.input<index_t>("tokens"),
                  states_of(work, work.input<index_t>("states")),
                  work.output<decltype(logit)>("gradient"),
                  column::logprobs_gradient = work.input<float>("logprobs_gradient"),
                  column::entropy_gradient = work.input<float>("entropy_gradient"))
        .get();
  });
}

const methods logit_methods{{"token_stats", forward}, {"token_stats_backward", backward}};

}  // namespace
}  // namespace NATIVE_PLACE
