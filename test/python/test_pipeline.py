"""What a pipeline adds to its stages: combinators, filters, a user's functions, and errors."""

import inspect
import pickle
from functools import partial
from math import exp, inf, nan

import numpy as np
import pytest

from calibrant import (
    DataError,
    Result,
    advantage,
    calibrate,
    deferred,
    filter,
    fit,
    objective,
    pipeline,
    recipes,
    reward,
)

# The tests share batches, which hold more than some of them read.
pytestmark = pytest.mark.filterwarnings("ignore:(unused_columns|masked_)")

TRUST = calibrate.ReliabilityProduct(
    calibrate.Expertise(), calibrate.Discrimination(), calibrate.Confidence()
)


@pytest.fixture
def taught(array):
    """Two groups of two. The teacher ranks the first rightly, and the second is flat."""
    return {
        "groups": 2,
        "reward": array([1, 0, 1, 1]),
        "teacher_pass_rate": array([0.5] * 4),
        "logprobs": array([[-3, -3]] * 4),
        "teacher_logprobs": array([[-1, -2], [-4, nan], [-2, -2], [-1, -3]]),
        "teacher_entropy": array([[0, 1], [0, nan], [0, 0], [0, 0]]),
    }


def test_trac_from_its_parts_has_all_of_its_diagnostics(array, taught):
    result = pipeline(
        reward.TeacherLogprob(), TRUST, advantage.Reshaped(advantage.DrGrpo(), beta=1)
    )(**taught)
    array.check(result.advantages, [[1.5, 0.5 + exp(-1) / 2], [-1, -0.5], [0.5, 0.5], [1, 0]])
    assert result.diagnostics == pytest.approx(recipes.trac(**taught).diagnostics)
    assert result.counts == recipes.trac(**taught).counts


def test_trac_takes_the_bases_that_trainers_need(array, taught):
    trusted = np.array([[1, exp(-1) / 2], [-0.5, 0], [0.5, 0.5], [1, 0]])
    got = recipes.trac(**taught, beta=1, divide_by_std=False)
    array.check(got.advantages, trusted + np.array([[0.5], [-0.5], [0], [0]]))
    got = recipes.trac(**taught, beta=1, base_advantages=array([4, 3, 2, 1]))
    array.check(got.advantages, trusted + np.array([[4], [3], [2], [1]]))
    with pytest.raises(TypeError, match="either teacher_entropy or confidence=False"):
        recipes.trac(**taught, confidence=False)
    del taught["teacher_entropy"]
    got = recipes.trac(**taught, beta=1, divide_by_std=False, confidence=False)
    array.check(got.advantages, [[1.5, 1], [-1, -0.5], [0.5, 0.5], [1, 0]])
    with pytest.raises(TypeError, match="either teacher_entropy or confidence=False"):
        recipes.trac(**taught)


@pytest.mark.parametrize("place", [0, 2])
def test_a_filter_before_trac_judges_the_verifier(array, taught, place):
    stages = [reward.TeacherLogprob(), TRUST, advantage.Reshaped(advantage.DrGrpo(), beta=1)]
    stages.insert(place, filter.RewardsDiffer())
    result = pipeline(*stages)(**taught)
    array.check(result.advantages, [[1.5, 0.5 + exp(-1) / 2], [-1, -0.5], [0, 0], [0, 0]])
    array.check(result.kept, [True, True, False, False])
    assert result.diagnostics["filtered_groups"] == 0.5


def test_a_teacher_on_top_of_another_pipeline(array, taught):
    trust = calibrate.ReliabilityProduct(calibrate.Discrimination(), against=reward.Judged())
    base = pipeline(reward.Judged(), filter.Spread(threshold=0.1), advantage.DrGrpo())
    result = pipeline(reward.TeacherLogprob(), trust, advantage.Reshaped(base, beta=1))(
        judge=array([0, 1, 0.5, 0.5]), **taught | {"reward": None}
    )
    array.check(result.advantages, [[-0.5, -0.5], [0.5, 0.5], [0, 0], [0, 0]])


def test_the_verifier_less_kl_into_gae(array):
    stages = pipeline(reward.Sum(reward.Outcome(), reward.KlPenalty(weight=0.5)), advantage.Gae())
    result = stages(
        reward=array([4, nan]),
        logprobs=array([[-1, -1, 9]] * 2),
        ref_policy_logprobs=array([[-3, -2, 9]] * 2),
        values=array([[1, 2, 9]] * 2),
        mask=array([[1, 1, 0]] * 2, "bool"),
    )
    array.check(result.advantages, [[1.5, 1.5, 0], [0, 0, 0]])
    array.check(result.returns, [[2.5, 3.5, 0], [1, 2, 0]])
    assert result.diagnostics["kl"] == 1.5


def test_each_term_of_a_sum_has_its_calibrators_and_diagnostics(array):
    judge = pipeline(reward.Judged(), calibrate.ReliabilityProduct(calibrate.Discrimination()))
    result = pipeline(reward.Sum(reward.Outcome(), reward.Weighted(2, judge)))(
        reward=array([1, 0, 1, 0, 1, 0]), judge=array([1, 0.5, 0, 1, nan, 1]), groups=2
    )
    array.check(result.reward, [3, 1, 1, 0, nan, 2])
    assert result.diagnostics == pytest.approx(
        {"missing_rewards": 0, "missing_rewards_2": 1 / 6, "discrimination": 2 / 3}
    )


def test_intervals_add_with_their_ranges_and_are_labelled_last(array):
    total = reward.Sum(reward.Outcome(), reward.Weighted(-2, reward.JudgeInterval()))
    result = pipeline(total, calibrate.ReliabilityProduct(calibrate.Expertise()))(
        reward=array([1, 1]),
        lower=array([0.25, 0]),
        upper=array([0.5, 1]),
        teacher_pass_rate=[0.5, 0],
        label=[None, -1],
    )
    array.check(result.lower, [-1, -1])
    array.check(result.upper, [0.75, -1])
    assert result.diagnostics["interval_width"] == (1.75 + 3) / 2


def test_turns(array):
    given = {
        "turn_rewards": array([[4, nan], [2, 0]]),
        "turn_mask": [[1, 1], [1, 0]],
        "reward": array([1, 0]),
        "groups": 2,
    }
    trust = calibrate.ReliabilityProduct(calibrate.Expertise(), calibrate.Discrimination())
    twice = reward.Sum(reward.GivenTurns(), pipeline(reward.GivenTurns(), trust))
    given["teacher_pass_rate"] = [0.5, 0.5]
    array.check(pipeline(twice)(**given).turn_rewards, [[6, nan], [3, 0]])
    array.check(pipeline(twice, calibrate.TurnMean())(**given).reward, [6, 3])
    array.check(
        pipeline(twice, advantage.Reshaped(advantage.DrGrpo(), beta=0.5))(**given).advantages,
        [[3.5, 0.5], [1, 0]],
    )
    array.check(
        pipeline(twice, filter.Spread(threshold=3))(**given).turn_rewards, [[nan, nan], [nan, 0]]
    )


def test_a_token_factor_gives_a_rollout_its_mean(array):
    stages = pipeline(reward.Outcome(), calibrate.ReliabilityProduct(calibrate.LinearConfidence(9)))
    array.check(
        stages(reward=array([4, 4]), teacher_entropy=array([[0, 99], [99, 99]])).reward, [2, 0]
    )


def test_a_users_functions_in_every_role(array):
    def source(score, bonus=1):
        return score + bonus

    def short_groups(reward, length):
        return Result(kept=length < 5, diagnostics={"longest": float(length.max())})

    def above_one(reward):
        return Result(advantages=reward - 1)

    stages = pipeline(
        source,
        lambda r: 2 * r,
        short_groups,
        above_one,
        advantage.Broadcast(),
        lambda advantages: -advantages,
    )
    result = stages(score=array([1, nan, 3, 4]), length=array([1, 1, 1, 9]), mask=[[1, 0]] * 4)
    array.check(result.advantages, [[-3, 0], [0, 0], [-7, 0], [0, 0]])
    array.check(result.reward, [4, nan, 8, 10])
    assert result.diagnostics == {"missing_rewards": 0.25, "longest": 9}


def test_a_users_function_revives_nothing_and_changes_no_input(array):
    def blunt(reward):
        reward[:] = 3
        return reward

    given = array([1, nan, 0, 0])
    array.check(
        pipeline(filter.Spread(threshold=0), blunt)(reward=given, groups=2).reward, [3, nan, 3, 3]
    )
    array.check(pipeline(reward.Sum(blunt, reward.Outcome()))(reward=given).reward, [4, nan, 3, 3])
    array.check(given, [1, nan, 0, 0])


def test_a_users_estimator_may_not_give_nan():
    stages = pipeline(reward.Outcome(), lambda reward: Result(advantages=reward - reward.mean()))
    with pytest.raises(ValueError, match="an advantage is NaN"):
        stages(reward=[1, nan])


def test_a_users_filter_may_lead_and_sees_group_ids():
    first = pipeline(lambda groups: Result(kept=groups == 0), advantage.DrGrpo())
    assert first(reward=[1, 0, 1, 0], groups=2).advantages.tolist() == [0.5, -0.5, 0, 0]
    with pytest.raises(ValueError, match="kept must be true or false"):
        pipeline(lambda reward: Result(kept=reward))(reward=[1, 0.5])


def test_the_kind_of_a_users_result_is_not_guessed():
    stages = pipeline(lambda logprobs: -logprobs, advantage.DiscountedReturn())
    assert stages(logprobs=[-1.0, -2, -3], offsets=[0, 2, 3]).advantages.tolist() == [3, 2, 3]
    with pytest.raises(ValueError, match="as many tokens as rollouts"):
        stages(logprobs=[-1.0, -2, -3], offsets=[0, 2, 2, 3])
    by_turn = pipeline(lambda progress: progress, calibrate.TurnSum())
    assert by_turn(progress=[[0.25, 0.5]], mask=[[1, 0]]).reward.tolist() == [0.75]


def test_a_users_function_gets_and_gives_one_signal():
    timed = pipeline(reward.Outcome(), lambda seconds, reward: reward - seconds)
    assert list(timed(reward=[1, 0], seconds=[2, 3]).reward) == [-1, -3]
    with pytest.raises(TypeError, match="needs the column seconds"):
        timed(reward=[1, 0])
    with pytest.raises(ValueError, match="has reward and token_rewards"):
        pipeline(lambda reward: Result(reward=reward, token_rewards=[[1]]))(reward=[1])
    with pytest.raises(ValueError, match="as many tokens as rollouts"):
        pipeline(lambda bonus: bonus)(bonus=[1, 2, 3], offsets=[0, 0, 2, 3])


def test_a_function_of_tokens_gets_an_outcome_at_the_last_one(array):
    scaled = pipeline(
        reward.Outcome(), calibrate.ReturnScale(gamma=0), advantage.DiscountedReturn(gamma=0)
    )
    array.check(scaled(reward=array([4]), mask=[[1, 1, 0]]).advantages, [[0, 2, 0]])


def test_a_recipe_is_a_whole_pipeline(array, taught):
    result = pipeline(filter.RewardsDiffer(), partial(recipes.trac, beta=0))(**taught)
    array.check(result.advantages, [[0.707106] * 2, [-0.707106] * 2, [0, 0], [0, 0]])


def test_dropped_rollouts_stay_out_of_batch_statistics(array):
    given = {"reward": array([1, 0, 1, 1]), "groups": 2, "mask": np.ones((4, 1))}
    whitened = pipeline(
        filter.RewardsDiffer(), advantage.DrGrpo(), advantage.Broadcast(), advantage.Whiten()
    )
    array.check(whitened(**given).advantages, [[0.707107], [-0.707107], [0], [0]])
    scaled = pipeline(filter.RewardsDiffer(), reward.GivenTokens(), calibrate.ReturnScale())
    assert scaled(token_rewards=array([[1], [5], [9], [9]]), **given).diagnostics[
        "return_scale"
    ] == pytest.approx(2)


def test_the_rows_of_an_episode_have_one_mean(array):
    stages = pipeline(calibrate.TokenMean(), advantage.DrGrpo())
    result = stages(
        token_rewards=array([1, 2, 6, 1]),
        offsets=[0, 2, 3, 4],
        groups=[0] * 3,
        episodes=list("aab"),
    )
    array.check(result.advantages, [1, 1, -1])


def test_a_plain_reward_beside_intervals_needs_its_range():
    given = {"reward": [-1.0], "lower": [0.25], "upper": [0.5]}
    assert (
        pipeline(reward.Sum(reward.Outcome(lowest=-1), reward.JudgeInterval()))(**given).upper
        == -0.5
    )
    with pytest.raises(ValueError, match="plain reward beside intervals is outside"):
        pipeline(reward.Sum(reward.Outcome(), reward.JudgeInterval()))(**given)


def test_a_users_function_may_change_the_kind(array, taught):
    def band(reward):
        return reward / 4, reward / 2

    result = pipeline(reward.teacher_logprob, lambda token_rewards: abs(token_rewards[:, 0]), band)(
        **taught
    )
    array.check(result.upper, [1, 0.5, 0.5, 1])


def test_the_librarys_functions_and_states_are_stages(array):
    stages = pipeline(
        reward.given_tokens, calibrate.token_sum, partial(advantage.grpo, epsilon=1 - 0.5**0.5)
    )
    array.check(stages(token_rewards=array([[1, 1], [0, 1]]), groups=2).advantages, [0.5, -0.5])
    scaled = pipeline(
        reward.GivenTokens(), calibrate.ReturnScale(gamma=0), advantage.DiscountedReturn(gamma=0)
    )
    array.check(scaled(token_rewards=array([[1, 5]])).advantages, [[0.5, 2.5]])


def test_a_class_gives_a_function_too(array):
    array.check(calibrate.token_mean(array([[1, 3, 0]]), mask=[[1, 1, 0]]).reward, [2])
    parameters = inspect.signature(reward.kl_penalty).parameters
    assert list(parameters) == [
        "logprobs",
        "ref_policy_logprobs",
        "mask",
        "offsets",
        "weight",
        "continuous_actions",
    ]
    assert parameters["weight"].default == reward.KlPenalty().weight == 0.05


@pytest.mark.parametrize(
    ("given", "named", "words"),
    [
        ([[1, 0], 2], {"eps": 1}, "unexpected keyword argument 'eps'"),
        ([[1, 0], 2, 1e-4], {}, "takes 2 positional arguments but 3"),
        ([[1, 0], 2], {"groups": 1}, "multiple values for argument 'groups'"),
        ([[1, 0]], {}, "missing 1 required positional argument: 'groups'"),
    ],
)
def test_a_function_refuses_what_its_signature_does(given, named, words):
    with pytest.raises(TypeError, match=words):
        advantage.grpo(*given, **named)


def test_a_pipeline_pickles_and_follows_its_calibration_set():
    scores = fit.CalibrationSet.from_scores([0.125, 0.25], normalizer="none")
    stages = pipeline(calibrate.Conformal(scores, alpha=0.7))
    copy = pickle.loads(pickle.dumps(stages))
    scores.reweigh([0, 1])
    assert [each(reward=[0.5]).upper[0] for each in (copy, stages)] == pytest.approx([0.625, 0.75])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: pipeline(reward.TeacherLogprob(), advantage.Grpo()), "insert calibrate.TokenMean"),
        (lambda: pipeline(reward.JudgeInterval(), advantage.Gae()), "insert calibrate.Midpoint"),
        (lambda: pipeline(advantage.Grpo(), advantage.Whiten()), "insert advantage.Broadcast"),
        (lambda: pipeline(abs, advantage.Grpo(), advantage.Whiten()), "insert advantage.Broadcast"),
        (lambda: pipeline(reward.GivenTurns(), TRUST.trust()), "insert advantage.OntoTokens"),
        (lambda: pipeline(advantage.Grpo(), advantage.Rloo()), "cannot follow the estimator"),
        (lambda: pipeline(reward.Outcome(), reward.TeacherLogprob()), "reward.Sum adds several"),
        (lambda: pipeline(calibrate.Confidence()), "inside calibrate.ReliabilityProduct"),
        (lambda: pipeline(advantage.Grpo(), objective.Ppo()), "Ppo is a loss"),
        (lambda: pipeline(advantage.Grpo), r"write Grpo\(\)"),
        (lambda: pipeline(reward.Outcome(), recipes.trac), "must start its pipeline"),
        (
            lambda: reward.Sum(reward.KlPenalty(), reward.JudgeInterval()),
            "insert calibrate.Midpoint",
        ),
        (lambda: reward.Weighted(2, advantage.Grpo()), "has no estimator"),
        (lambda: advantage.Reshaped(advantage.Gae()), "an estimator for whole rollouts"),
        (
            lambda: calibrate.ReliabilityProduct(
                calibrate.Discrimination(), against=reward.GivenTokens()
            ),
            "`against` needs one value a rollout",
        ),
    ],
)
def test_a_misfit_fails_when_it_is_built(build, words):
    with pytest.raises(TypeError, match=words):
        build()


@pytest.mark.parametrize(
    ("stages", "words"),
    [
        ([filter.RewardsDiffer(), advantage.Pairwise()], "name the source beside this filter"),
        ([advantage.Opo()], "needs the column length"),
        ([lambda logprobs: logprobs, advantage.Grpo()], "insert calibrate.TokenMean"),
        (
            [lambda reward: Result(advantages=reward), advantage.Grpo()],
            "cannot follow the estimator",
        ),
        ([reward.TeacherLogprob(), lambda reward: reward], "insert calibrate.TokenMean"),
        ([reward.Outcome(), lambda logprobs: logprobs], "would ignore the stages before it"),
        ([reward.Outcome(), lambda reward: None], "the function <lambda>: is None"),
    ],
)
def test_a_misfit_that_only_the_batch_shows_fails_in_the_call(taught, stages, words):
    built = pipeline(*stages)
    with pytest.raises(TypeError, match=words):
        built(lower=[0] * 4, upper=[1] * 4, **taught)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: advantage.Grpo(epsilon=-1), "epsilon is -1"),
        (lambda: advantage.Gae(gamma=1.5), "gamma is 1.5"),
        (lambda: advantage.Grpo(keep_lone_reward=nan), "is nan; expected True or False"),
        (lambda: objective.Ppo(continuous_actions=-1), "is -1; expected True or False"),
        (lambda: advantage.Grpo(keep_lone_reward=2), "is 2; expected True or False"),
        (lambda: advantage.Decoupled([1, nan]), "weight"),
        (lambda: reward.JudgeReply("maybe"), "question is 'maybe'"),
        (lambda: reward.JudgeReply("yes_no", highest=5), "spread only a score"),
        (lambda: calibrate.LinearConfidence(1), "vocabulary is 1"),
        (
            lambda: calibrate.Conformal(fit.CalibrationSet.from_scores([1] * 99), alpha=2),
            "alpha is 2",
        ),
        (lambda: calibrate.ReturnScale(gamma=2), "gamma is 2"),
        (lambda: pipeline(partial(filter.spread, threshold=-1)), "threshold is -1"),
    ],
)
def test_a_bad_setting_fails_when_its_stage_is_made(build, words):
    with pytest.raises(ValueError, match=words):
        build()


def test_a_bad_value_is_named_in_fields():
    def fields_of(action):
        with pytest.raises(DataError) as caught:
            action()
        fault = pickle.loads(pickle.dumps(caught.value))
        assert fault.cause in str(fault) == str(caught.value)
        return fault.column, fault.row, fault.position, fault.cause.partition(";")[0]

    def later():
        with deferred():
            advantage.gae([[0, 0, 0]] * 2, [[0, 0, 0], [0, 0, nan]])

    assert fields_of(lambda: advantage.grpo([0, inf], 2)) == ("reward", 1, None, "is +inf")
    assert fields_of(later) == ("values", 1, 2, "is NaN")
    assert fields_of(lambda: advantage.whiten([[0, 1]], [[1, -1]])) == ("mask", 0, 1, "is -1")
    ppo = partial(objective.Ppo(), [[-1, -1]], advantages=[[0, inf]])
    assert fields_of(ppo) == ("advantages", 0, 1, "is +inf")
    own = pipeline(lambda judge: judge)
    assert fields_of(lambda: own(judge=[inf])) == ("reward", 0, None, "is +inf")


def test_bad_input(taught):
    with pytest.raises(TypeError, match="named rewards; is it reward"):
        pipeline(advantage.Grpo())(rewards=[1, 0], groups=2)
    with pytest.raises(TypeError, match=r"Grpo.* 'eps'"):
        advantage.Grpo(eps=1)
    with pytest.raises(ValueError, match=r"<lambda>: reward, rollout 0: is \+inf"):
        pipeline(reward.Outcome(), lambda r: r + float("inf"))(**taught)
    with pytest.raises(ValueError, match=r"has shape \(3,\); expected \(4,\)"):
        pipeline(reward.Outcome(), lambda r: r[:3])(**taught)
