// Token statistics and divergences, forward and backward.
#include <calibrant/divergence.hpp>
#include <calibrant/token_stats.hpp>

#include "job.hpp"

namespace NATIVE_PLACE {
namespace {

token_stats stats_of(const job& work) {
  return {work["temperature"], work.whole("vocabulary"), work.whole("first_token"), work["softcap"],
          work["scale"]};
}

divergence divergence_of(const job& work) {
  return {static_cast<divergence_kind>(work.whole("kind") + 1),
          work["beta"],
          {work["temperature"], work["softcap"], work["scale"]},
          {work["teacher_temperature"], work["teacher_softcap"], work["teacher_scale"]},
          work.whole("vocabulary"),
          work.whole("first_token")};
}

/// Python holds each row's state as contiguous words.
template <class State>
view<State, space> states_of(view<const index_t, space> words) {
  dimensions rows;
  for (int axis = 0; axis < words.rank() - 1; ++axis) rows.push_back(words.shape()[axis]);
  if (words.shape()[rows.rank()] * index_t{sizeof(index_t)} != index_t{sizeof(State)})
    detail::fail("the states are of another method");
  return {reinterpret_cast<State*>(const_cast<index_t*>(words.data())), rows};
}

template <class Action>
pending with_logits(const job& work, const Action& action) {
  const element type = work.asked.inputs.at("logits").type;
  if (type == element::float32) return action(work.input<float>("logits"), float{});
  if (type == element::bfloat16) return action(work.input<bfloat16>("logits"), bfloat16{});
  if (type == element::float16) return action(work.input<float16>("logits"), float16{});
  throw type_error("logits must hold float32, float16 or bfloat16");
}

template <class Action>
pending with_teacher(const job& work, const Action& action) {
  return with_logits(work, [&](const auto& logits, auto logit) {
    if (work.has("teacher_logits"))
      return action(logits, work.input<decltype(logit)>("teacher_logits"), logit);
    return action(
        logits,
        top_k(work.input<index_t>("teacher_tokens"), work.input<double>("teacher_logprobs")),
        logit);
  });
}

pending stats_forward(const job& work) {
  return with_logits(work, [&](const auto& logits, auto /*logit*/) {
    return stats_of(work)(
        work.on, logits, work.input<index_t>("tokens"),
        column::mask = work.input<std::uint8_t>("mask"),
        column::temperature = work.input<double>("temperature"),
        column::support = work.input<index_t>("support"),
        column::support_threshold = work.input<float>("support_threshold"),
        output::logprobs = work.output<float>("logprobs"),
        output::entropy = work.output<float>("entropy"),
        output::states = states_of<softmax_state>(work.output<index_t>("states")));
  });
}

pending stats_backward(const job& work) {
  return with_logits(work, [&](const auto& logits, auto logit) {
    return stats_of(work).backward(
        work.on, logits, work.input<index_t>("tokens"),
        states_of<softmax_state>(work.input<index_t>("states")),
        work.output<decltype(logit)>("gradient"),
        column::temperature = work.input<double>("temperature"),
        column::support = work.input<index_t>("support"),
        column::support_threshold = work.input<float>("support_threshold"),
        column::logprobs_gradient = work.input<float>("logprobs_gradient"),
        column::entropy_gradient = work.input<float>("entropy_gradient"));
  });
}

pending divergence_forward(const job& work) {
  return with_teacher(work, [&](const auto& logits, const auto& teacher, auto /*logit*/) {
    return divergence_of(work)(
        work.on, logits, teacher, work.output<float>("divergence"),
        column::mask = work.input<std::uint8_t>("mask"),
        column::temperature = work.input<double>("temperature"),
        column::teacher_temperature = work.input<double>("teacher_temperature"),
        output::states = states_of<divergence_state>(work.output<index_t>("states")));
  });
}

pending divergence_backward(const job& work) {
  return with_teacher(work, [&](const auto& logits, const auto& teacher, auto logit) {
    return divergence_of(work).backward(
        work.on, logits, teacher, states_of<divergence_state>(work.input<index_t>("states")),
        work.output<decltype(logit)>("gradient"),
        column::temperature = work.input<double>("temperature"),
        column::teacher_temperature = work.input<double>("teacher_temperature"),
        column::divergence_gradient = work.input<float>("divergence_gradient"));
  });
}

const methods logit_methods{{"token_stats", stats_forward},
                            {"token_stats_backward", stats_backward},
                            {"divergence", divergence_forward},
                            {"divergence_backward", divergence_backward}};

}  // namespace
}  // namespace NATIVE_PLACE
