// Programs that must not compile. MISUSE picks one, and the comment gives the compiler's first
// error. With no MISUSE the file must compile, so each failure is due to its own lines.
#include <vector>

#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/pairwise.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/recipes/trac.hpp>

using namespace calibrant;

auto misuse(backend::cpu& on, const group_index<backend::cpu>& groups, view<float> floats,
            [[maybe_unused]] view<double> doubles) {
  const batch rewards(groups, column::reward = floats);
  const pipeline grpo(advantage::grpo{});
#if MISUSE == 1  // the batch lacks the column `logprobs`
  return recipes::trac()(on, rewards, floats);
#elif MISUSE == 2   // this pipeline needs groups
  return grpo(on, batch(column::reward = floats), floats);
#elif MISUSE == 3   // a stage needs one value a rollout
  return pipeline(reward::teacher_logprob{}, advantage::grpo{});
#elif MISUSE == 4   // a stage needs one value a token
  return pipeline(advantage::grpo{}, advantage::whiten{});
#elif MISUSE == 5   // the stages must run source, calibrators, filter, estimator
  return pipeline(advantage::grpo{}, reward::outcome{});
#elif MISUSE == 6   // a pipeline has one advantage estimator
  return pipeline(advantage::grpo{}, advantage::gae{});
#elif MISUSE == 7   // a factor goes inside calibrate::reliability_product
  return pipeline(reward::teacher_logprob{}, calibrate::confidence{});
#elif MISUSE == 8   // nothing in this call writes the output `returns`
  return grpo(on, rewards, floats, output::returns = floats);
#elif MISUSE == 9   // token columns and outputs must all hold float, or all double
  return grpo(on, batch(groups, column::reward = floats, column::values = doubles), floats);
#elif MISUSE == 10  // is not in this back end's memory space
  return grpo(on, rewards, device_view(floats.data(), {1}));
#elif MISUSE == 11  // a view of a temporary container would dangle
  return batch(column::reward = std::vector<float>(2));
#elif MISUSE == 12  // an output must be writable
  return grpo(on, rewards, view<const float>(floats));
#elif MISUSE == 13  // offsets and masks must hold integers
  return batch(column::mask = floats);
#elif MISUSE == 14  // group ids must be integers
  return group_index(on, floats).rollouts();
#elif MISUSE == 15  // the same name is given twice
  return batch(column::reward = floats, column::reward = doubles);
#elif MISUSE == 16  // a stage needs intervals
  return pipeline(reward::outcome{}, advantage::pairwise{});
#elif MISUSE == 17  // a stage needs plain rewards
  return pipeline(reward::judge_interval{}, advantage::gae{});
#else
  return grpo(on, rewards, floats);
#endif
}
