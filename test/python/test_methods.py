"""Every method, on values worked by hand."""

import copy
import pickle
from math import exp, inf, log, nan, sqrt

import numpy as np
import pytest

from calibrant import advantage, calibrate, filter, fit, judge, metrics, recipes, reward, tree


def test_group_estimators(array):
    one = array([1, 0, 0, 0])
    array.check(advantage.grpo(one, 4).advantages, [1.499997] + [-0.499999] * 3)
    array.check(advantage.rloo(one, 4).advantages, [1] + [-1 / 3] * 3)
    array.check(
        advantage.dr_grpo(array([5, 0, 5, 2, 5]), list("babab")).advantages, [0, -1, 0, 1, 0]
    )
    array.check(
        advantage.dr_grpo(array([1, 1, 1, 0]), [0] * 4, episodes=list("aaab")).advantages,
        [0.5] * 3 + [-0.5],
    )
    array.check(advantage.opo(array([1, 0]), 2, length=[3, 1]).advantages, [0.25, -0.75])
    array.check(advantage.pass_at_k(array([1, 4, 2]), 3, divide_by_std=False).advantages, [0, 2, 0])
    result = advantage.grpo(array([-1, -0.5, nan]), 3)
    array.check(result.advantages, [-0.707105, 0.707105, 0])
    assert result.diagnostics == {
        "missing_rewards": pytest.approx(1 / 3),
        "flat_groups": 0,
        "lone_groups": 0,
    }


def test_trac_whole_packed_and_in_stages(array):
    outcome, rate = array([1, 0]), array([0.75, 0.75])
    student, teacher = array([[-1, -2], [-0.5, -0.5]]), array([[-0.5, -1], [-0.5, -8]])
    entropy = array([[0, 1], [0.5, 0]])
    wanted = np.array([[0.744606, 0.734697], [-0.707106, -1.082106]])
    columns = {"logprobs": student, "teacher_logprobs": teacher, "teacher_entropy": entropy}
    array.check(recipes.trac(outcome, 2, teacher_pass_rate=rate, **columns).advantages, wanted)
    flat = {name: column.reshape(-1) for name, column in columns.items()}
    array.check(
        recipes.trac(outcome, 2, teacher_pass_rate=rate, offsets=[0, 2, 4], **flat).advantages,
        wanted.ravel(),
    )
    raw = reward.teacher_logprob(student, teacher).token_rewards
    trusted = calibrate.reliability_product(
        raw, reward=outcome, groups=2, teacher_pass_rate=rate, teacher_entropy=entropy
    )
    assert trusted.diagnostics["expertise"] == 0.75
    array.check(
        advantage.reshaped(advantage.grpo(outcome, 2).advantages, trusted.token_rewards).advantages,
        wanted,
    )
    linear = calibrate.reliability_product(raw, teacher_entropy=entropy, vocabulary=9)
    array.check(linear.token_rewards, [[0.5, 1 - 1 / log(9)], [0, -5]])


def test_rlpr_and_the_filters(array):
    reference, baseline = array(np.log([[0.9, 0.5], [0.2, 0.1]])), array(np.log([[0.3, 0.1]] * 2))
    result = recipes.rlpr(reference, baseline, 2, format_ok=[True, True])
    array.check(result.reward, [0.55, 0.1])
    array.check(result.advantages, [0.707105, -0.707105])
    array.check(recipes.rlpr(reference, baseline, 2, threshold=0.4).kept, [False, False])
    array.check(
        reward.reference_probability(reference, baseline, pooling="product").reward, [0.42, 0]
    )
    array.check(filter.rewards_differ(array([1, 1, 0, 1]), 2).reward, [nan, nan, 0, 1])


def test_scans(array):
    mask = array([[1, 1, 0, 0, 1, 1]], "int64")
    array.check(
        advantage.discounted_return(reward=array([1]), mask=mask, gamma=0.5).advantages,
        [[0.125, 0.25, 0, 0, 0.5, 1]],
    )
    array.check(
        advantage.remax(reward=array([1]), greedy_reward=[0.25], offsets=[0, 2]).advantages,
        [0.75, 0.75],
    )
    ones = array([[1, 1, 1]])
    result = advantage.gae(
        ones,
        2 * ones,
        gamma=0.5,
        terminated=[[1, 0, 0]],
        truncated=[[0, 0, 1]],
        next_values=[[nan, nan, 6]],
    )
    array.check(result.returns, [[1, 3, 4]])
    array.check(result.advantages, [[-1, 1, 2]])
    array.check(advantage.discounted_return(ones, terminated=[[0, 1, 0]]).advantages, [[2, 1, 1]])
    array.check(
        advantage.whiten(array([[1, 2, 3, 10]])).advantages,
        [[-0.734847, -0.489898, -0.244949, 1.469694]],
    )


@pytest.mark.parametrize("environments", [3, 70])
def test_time_major_buffers(array, environments):
    drawn = np.random.default_rng(0)
    rewards, values = drawn.integers(-8, 8, (2, 9, environments)) / 8
    done, last = drawn.random(rewards.shape) < 0.2, drawn.integers(0, 4, environments)
    wanted, next_value, later = np.empty_like(rewards), last, 0
    for step in reversed(range(9)):
        later = rewards[step] - values[step] + 0.5 * ~done[step] * (next_value + 0.9 * later)
        wanted[step], next_value = later, values[step]
    given = {"terminated": array(done, bool), "bootstrap_value": last, "time_major": True}
    result = advantage.gae(array(rewards), array(values), gamma=0.5, lam=0.9, **given)
    array.check(result.advantages, wanted)
    array.check(result.returns, wanted + values)
    by_row = advantage.gae(
        array(rewards), array(values), gamma=0.5, lam=[0.9] * environments, **given
    )
    array.check(by_row.advantages, wanted)
    with pytest.raises(TypeError, match="takes no offsets"):
        advantage.discounted_return(array([1, 2]), offsets=[0, 2], time_major=True)


def test_intervals(array):
    lower, upper = array([0.1, 0.4, 0.6]), array([0.1, 0.4, 1])
    array.check(advantage.pairwise(lower, upper, 3).advantages, [-0.177778, 0.055556, 0.122222])
    array.check(advantage.pairwise(lower[1:], upper[1:], 2, squared=True).advantages, [-0.04, 0.04])
    array.check(advantage.uarm(array([0, 1]), array([0, 1]), 2).advantages, [-0.999998, 0.999998])
    array.check(reward.judge_interval(lower, upper, label=[1, None, None]).reward, [1, 0.4, 0.8])
    scores = fit.CalibrationSet([0.5] * 3, [0.55, 0.4, 0.65], normalizer="binomial")
    scores.reweigh([1, 1, 2])
    assert (scores.cutoff(alpha=0.2), scores.cutoff(4, alpha=0.2)) == (pytest.approx(0.3), inf)
    array.check(
        calibrate.conformal(array([0.1, 0.5]), scores, weight=[1, 4], alpha=0.2).upper, [0.19, 1]
    )
    result = recipes.range_grpo(
        array([0.1, 0.5]), 2, calibration=scores, weight=[1, 4], alpha=0.2, cap_quantile=0
    )
    array.check(result.advantages, [-0.2 / 6.9, 0.2 / 6.9])
    assert np.isnan(result.diagnostics["coverage"])


def test_a_fits_kept_copy_follows_its_settings_and_its_changes(array):
    scores = fit.CalibrationSet.from_scores([0.1, 0.2, 0.3], normalizer="none")
    saved = scores.state_dict()

    def check(alpha, cutoff):
        result = calibrate.conformal(array([0.5]), scores, weight=[1], alpha=alpha)
        array.check(result.upper, [0.5 + cutoff])

    for alpha, cutoff in [(0.3, 0.3), (0.6, 0.2), (0.6, 0.2), (0.3, 0.3)]:
        check(alpha, cutoff)
    scores.reweigh([7, 1, 1])  # the first score now has 0.7 of the weight
    check(0.35, 0.1)
    scores.load_state_dict(saved)
    check(0.35, 0.3)


def test_judges(array):
    reply = reward.judge_reply("yes_no", option_logits=array([[log(9), 0]]), temperature=2)
    array.check(reply.reward, [0.75])
    array.check(reply.confidence, [0.188722])
    array.check(
        reward.judge_reply("choice", option_probabilities=array([[0.1, 0.4, 0.4]])).reward, [1]
    )
    outcome, said = array([1, 1, 0, 0]), [0.9, 0.5, 0.6, 0.1]
    array.check(
        recipes.additive_judge(outcome, 4, judge=said).advantages,
        [1.070739, 0.921766, -0.903145, -1.089360],
    )
    array.check(
        recipes.gated_judge(outcome[:2], 2, genuine=said[:2]).advantages,
        [0.2 / 0.2001, -0.2 / 0.2001],
    )
    rubric = reward.rubric(
        array([1]),
        array([[1, 0]]),
        weights=[0.5, 0.5],
        genuine=[0.5],
        process=[0.5],
        score_confidences=[[0.75, 0.25]],
    )
    array.check(rubric.reward, [0.6 * 1.75])
    array.check(
        calibrate.length_term(array([1, 1]), [5, 30], free_length=10, halving_length=20).reward,
        [1, 0.5],
    )
    array.check(calibrate.log_odds_line(array([0.75]), 2, 0).reward, [0.9])
    array.check(
        calibrate.monotone(array([0.25]), fit.isotonic([0, 1, 2], [0, 1, 0])).reward, [0.125]
    )
    array.check(
        reward.scorer(array([[1, 2]]), fit.LinearModel([1, -1], 0.5)).reward, [1 / (1 + exp(0.5))]
    )
    assert judge.Curriculum([(0, 1), (0.6, 0)], "cosine")(0.2) == pytest.approx(0.75)
    assert judge.pick_labels(list("abababab"), seed=3).reshape(4, 2).sum(0).tolist() == [2, 2]


def test_turns_and_control(array):
    result = advantage.turns(
        array([1, 1]),
        2,
        progress=array([0.4, 1, 0.2, 0.9, 1]),
        safe=[1, 1, 1, 0.1, 1],
        turn_offsets=[0, 2, 5],
    )
    array.check(result.advantages, [0.81, 0.71, -0.81, -0.71, -0.45])
    windows = judge.cut_windows([[1, 0, 0, 0]], 2)._asdict()
    steps = reward.window_progress(
        array([1, 0.5, 0.25]), [1, 1, 0], [[1] * 4], **windows
    ).token_rewards
    array.check(steps, [[1, 0.5, 0.5, 0]])
    shaped = calibrate.potential_shaping(
        steps, potential=steps, next_potential=[[4] * 4], terminated=[[1, 0, 0, 0]], gamma=0.5
    )
    array.check(shaped.token_rewards, [[0, 2, 2, 2]])
    scale = calibrate.ReturnScale(gamma=0.5)
    scale(array([[3, 2]]))
    array.check(scale(array([[1, -2]])).token_rewards, [[1 / sqrt(5), -2 / sqrt(5)]])


def test_a_tree_from_search_to_tokens():
    search = tree.Search()
    a, b = search.expand(tree.TOP, [tree.Verdict(0.6), tree.Verdict(0.2, sound=0.1)])
    assert search.select(5) == [a]
    assert search.pruned(b)
    for leaf, outcome in zip(search.expand(a, [tree.Verdict(0.5)] * 2), [1, 0], strict=True):
        search.finish(leaf, outcome)
    by_node = advantage.siblings(groups=4, **search.columns()).advantages
    paths = tree.lay_out(tree.parent_rows(["p"] * 4, [7, 8, 9, 5], [-1, -1, 7, 7]), [1, 2, 1, 1])
    spans = {name: getattr(paths, name) for name in ("turn_offsets", "turn_begin", "turn_end")}
    by_token = advantage.onto_tokens(by_node[paths.turn_node], np.ones((3, 2)), **spans).advantages
    np.testing.assert_allclose(
        by_token, [[-0.707105] * 2, [0.707105, 0.848527], [0, -0.565685]], atol=1e-6
    )


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_a_copy_of_a_search_goes_on_by_itself(copied):
    search = tree.Search(keep_best=3)
    search.expand(tree.TOP, [tree.Verdict(value, sound=value) for value in (0.6, 0.1, 0.9, 0.7)])
    search.finish(3, 1)
    with pytest.raises(ValueError, match="cannot be expanded"):
        search.expand(1, [tree.Verdict(0.5)])
    other = copied(search)
    np.testing.assert_equal(other.columns(), search.columns())
    assert other.expand(2, [tree.Verdict(0.1, sound=0)]) == range(4, 5)
    assert (search.select(9), sorted(other.select(9))) == ([2, 0], [0, 4])


def test_fits(array):
    x = array([0, 0, 0, 1])
    array.check(fit.ridge(array([0, 1, 2]), [1, 2, 4], penalty=2)(array([3])), [7 / 3 + 1.8])
    array.check(fit.logistic(x, [1, 0, 0, 0.5], [2, 1, 1, 1], penalty=1e-9)(x), [0.5] * 4)
    array.check(fit.distil(x[:2], [1, 0], [0.9, 0.3])(x[:1]), [0.75])
    for ratio in (
        fit.logistic_ratio(x, 1 - x, penalty=1e-9),
        fit.count_ratio(x, 1 - x, smoothing=1e-9),
    ):
        array.check(ratio(x), [1 / 3] * 3 + [3])
    assert fit.split_by_prompt(list("aabbccdd"), 0.25).sum() == 2


def test_metrics(array):
    measured = metrics.calibration(array([0, 0.3, 0.35, 0.9, 1]), [0, 1, 0, 1, 0], bins=4)
    assert measured[:2] == pytest.approx((1.6225 / 5, 1.25 / 5))
    array.check(measured.bins[:, 0], [1, 2, 0, 2])
    scores, labels = array([1, 2, 0, 0]), [0, 1, 0, 1]
    assert (metrics.auroc(scores, labels), metrics.auroc(scores, labels, 2)) == (0.625, 0.75)
    assert metrics.coverage(array([0, 1]), [1, 4], [1, 0]) == (0.5, 2)
    assert metrics.effective_sample_size(array([1, 3])) == pytest.approx(1.6)
