// Wrong shapes, overlapping memory and settings out of range, all refused before any output.
#include <cmath>
#include <vector>

#include <calibrant/calibrant.hpp>

#include "catch.hpp"

using namespace calibrant;

TEST_CASE("a batch names the columns whose shapes disagree") {
  backend::cpu on;
  const group_index groups(on, fixed_groups{2, 2});
  const std::vector<float> three(3);
  const std::vector<float> six(6);
  const std::vector<int> offsets{0, 1, 6};

  CHECK_THROWS_WITH(batch(groups, column::reward = three),
                    "reward has 3 rollouts, but the group index has 2");
  CHECK_THROWS_WITH(batch(column::reward = reshape(six, {2, 3})),
                    "reward has shape [2, 3]; expected one value for each rollout");
  CHECK_THROWS_WITH(
      batch(column::values = six),
      "values has shape [6]; expected [rollouts, tokens], since the batch has no offsets");
  CHECK_THROWS_WITH(batch(column::values = reshape(six, {2, 3}),
                          column::logprobs = reshape(six, {2, 3}).slice(1, 0, 2)),
                    "logprobs has 2 tokens a rollout, but values has 3");
  CHECK_THROWS_WITH(
      batch(column::offsets = offsets, column::values = six, column::logprobs = three),
      "logprobs has 3 tokens, but values has 6");
  CHECK_THROWS_WITH(batch(column::reward = three, column::offsets = offsets),
                    "offsets has 2 rollouts (its size less one), but reward has 3");
  CHECK_THROWS_WITH(batch(column::offsets = as_view(offsets).slice(0, 0, 0)),
                    StartsWith("offsets is empty"));
  CHECK_THROWS_WITH(group_index(on, offsets, std::vector<int>(2)),
                    "episodes has shape [2]; expected [3], like groups");
}

TEST_CASE("a call checks its outputs, and the index as it is now, before it writes") {
  backend::cpu on;
  group_index groups(on, fixed_groups{2, 2});
  const std::vector<float> rewards{1, 0};
  const batch data(groups, column::reward = rewards);
  const pipeline grpo(advantage::grpo{});
  std::vector<float> two(2, 7);
  std::vector<float> three(3, 7);

  CHECK_THROWS_WITH(grpo(on, data, three), "advantages has 3 rollouts, but the group index has 2");
  CHECK_THROWS_WITH(grpo(on, data, three, output::reward = two), StartsWith("advantages has 3"));
  groups.assign(on, fixed_groups{3, 3});
  CHECK_THROWS_WITH(grpo(on, data, three), "reward has 2 rollouts, but the group index has 3");
  CHECK(two == std::vector<float>(2, 7));
  CHECK(three == std::vector<float>(3, 7));
}

TEST_CASE("an output may interleave with an input, but not overlap it") {
  backend::cpu on;
  const group_index groups(on, fixed_groups{2, 2});
  const pipeline centred(advantage::dr_grpo{});
  std::vector<float> memory{3, 0, 1, 0};
  const view rewards(memory.data(), {2}, {2});
  const view beside(memory.data() + 1, {2}, {2});
  const batch data(groups, column::reward = rewards);

  CHECK_THROWS_WITH(centred(on, data, rewards),
                    "the output advantages shares memory with the input reward");
  CHECK_THROWS_WITH(centred(on, data, view(memory.data() + 3, {2}, {-1})),
                    StartsWith("the output advantages shares"));
  CHECK_THROWS_WITH(centred(on, data, beside, output::reward = beside),
                    "the output advantages shares memory with the output reward");
  CHECK_THROWS_WITH(centred(on, data, view(memory.data() + 1, {2}, {0})),
                    "the output advantages has strides that give two elements one address");
  centred(on, data, beside).get();
  CHECK(memory == std::vector<float>{3, 1, 1, -1});
}

TEST_CASE("views refuse shapes that cannot be") {
  std::vector<float> six(6);
  CHECK_THROWS_WITH(reshape(six, {4, 2}), "cannot reshape [6] to [4, 2]");
  CHECK_THROWS_WITH(view(six.data(), {-2, -3}), "a view cannot have the shape [-2, -3]");
  CHECK_THROWS_WITH(view(six.data(), {1L << 40, 1L << 40}),
                    StartsWith("a view cannot have the shape"));
  CHECK_THROWS_WITH(view(six.data(), {2, 3}, {1}), StartsWith("a view needs one stride for each"));
  CHECK_THROWS_WITH(view<float>(nullptr, {2}), "a view of shape [2] has a null pointer");
  CHECK_THROWS_WITH(as_view(six).slice(0, 2, 7),
                    "cannot slice 2 to 7 from dimension 0 of shape [6]");
}

TEST_CASE("settings out of range are named") {
  CHECK_THROWS_WITH(pipeline(advantage::grpo{.epsilon = -1}),
                    "grpo::epsilon is -1; expected a finite number, 0 or above");
  CHECK_THROWS_WITH(pipeline(advantage::gae{.lambda = 1.5}),
                    "gae::lambda is 1.5; expected a number from 0 to 1");
  CHECK_THROWS_WITH(pipeline(advantage::discounted_return{NAN}),
                    StartsWith("discounted_return::gamma is nan"));
  CHECK_THROWS_WITH(pipeline(advantage::whiten{0}), StartsWith("whiten::epsilon is 0"));
  CHECK_THROWS_WITH(pipeline(advantage::batch_scaled{-1}),
                    StartsWith("batch_scaled::epsilon is -1"));
  CHECK_THROWS_WITH(recipes::trac({.beta = HUGE_VAL}), StartsWith("reshaping::beta is inf"));
  CHECK_THROWS_WITH(recipes::trac({.teacher = {.clip = 0}}),
                    StartsWith("teacher_logprob::clip is 0"));
  CHECK_THROWS_WITH(recipes::trac({.grpo = {-1}}), StartsWith("grpo::epsilon is -1"));
  CHECK_THROWS_WITH(recipes::rlpr({.filter = {-1}}), StartsWith("spread::threshold is -1"));
  CHECK_THROWS_WITH(recipes::rlpr({.reward = {.format_weight = 2}}),
                    StartsWith("reference_probability::format_weight is 2"));
  CHECK_THROWS_WITH(calibrate::linear_confidence(1),
                    StartsWith("linear_confidence's vocabulary is 1"));
  CHECK_THROWS_WITH(
      objective::loss_settings{.aggregate = objective::aggregation::constant}.validate(),
      StartsWith("divisor is 0"));
  CHECK_THROWS_WITH(backend::cpu({.threads = -1}), StartsWith("cpu_settings::threads is -1"));
  const auto foreign = available(backend::isa::neon) ? backend::isa::avx2 : backend::isa::neon;
  CHECK_THROWS_WITH(backend::cpu({.isa = foreign}), StartsWith("cpu_settings::isa is"));
}

TEST_CASE("declared temperatures must agree, unless allowed to differ") {
  reward::teacher_logprob teacher{.student_temperature = 0.5};
  CHECK_NOTHROW(teacher.validate());
  teacher.teacher_temperature = 1;
  CHECK_THROWS_WITH(
      teacher.validate(),
      StartsWith(
          "teacher_logprob: the student was scored at temperature 0.5 and the teacher at 1"));
  teacher.allow_different_temperatures = true;
  CHECK_NOTHROW(teacher.validate());
}

TEST_CASE("the objective asks for the columns that its settings need") {
  backend::cpu on;
  const std::vector<float> one(1);
  std::vector<float> gradient(1);
  const batch data(column::advantage = one, column::logprobs = reshape(one, {1, 1}),
                   column::old_logprobs = reshape(one, {1, 1}));
  CHECK_THROWS_WITH(recipes::rlpr_objective()(on, data, reshape(gradient, {1, 1})),
                    "entropy_bonus needs a loss of `logprobs`, and the column entropy");
  const objective::aggregated with_kl{objective::ppo{}, {.kl_weight = 1}};
  CHECK_THROWS_WITH(with_kl(on, data, reshape(gradient, {1, 1})),
                    "kl_weight needs a loss of `logprobs`, and the column ref_policy_logprobs");
}

TEST_CASE("token statistics check their shapes and settings") {
  backend::cpu on;
  std::vector<float> memory(6);
  const auto logits = reshape(memory, {2, 3});
  const std::vector<int> tokens(2);
  std::vector<float> three(3);
  std::vector<softmax_state> states(2);

  CHECK_THROWS_WITH(token_stats{}(on, memory, tokens), StartsWith("logits has shape [6]"));
  CHECK_THROWS_WITH(token_stats{}(on, logits, tokens, output::entropy = three),
                    "entropy has shape [3]; expected [2], one value for each row");
  CHECK_THROWS_WITH(token_stats{0}(on, logits, tokens),
                    StartsWith("token_stats::temperature is 0"));
  CHECK_THROWS_WITH(token_stats{.vocabulary = 5}(on, logits, tokens),
                    StartsWith("the logits hold 3 of the vocabulary's 5"));
  CHECK_THROWS_WITH((token_stats{1, 5, 3}.partial(on, logits, tokens, states)),
                    "token_stats: 3 logits from first_token 3 do not fit a vocabulary of 5");
  CHECK_THROWS_WITH(
      token_stats{}.backward(on, logits, tokens, states, view(memory.data(), {2, 3}, {1, 2}),
                             column::logprobs_gradient = as_view(three).slice(0, 0, 2)),
      "the output gradient shares memory with the input logits");
}

TEST_CASE("a result keeps its own outcome through later calls") {
  backend::cpu on;
  const pipeline given(reward::outcome{});
  const std::vector<float> bad{0, HUGE_VALF};
  const std::vector<float> good{0, NAN};
  std::vector<float> output(2);
  const auto first = given(on, batch(column::reward = bad), output);
  const auto second = given(on, batch(column::reward = good), output);

  CHECK(second.get()["missing_rewards"] == 0.5);
  CHECK_THROWS_WITH(second.get()["loss"],
                    "no diagnostic is named loss; this call reports: missing_rewards");
  try {
    first.get();
    FAIL("no error");
  } catch (const data_error& fault) {
    CHECK(fault.argument() == "reward");
    CHECK(fault.row() == 1);
    CHECK(fault.position() == -1);
    CHECK(fault.cause() == "is +inf; expected a finite number, or NaN for missing");
  }
}
