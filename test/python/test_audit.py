"""The audit's statistics, against plain NumPy, SciPy and scikit-learn."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from calibrant.judge import Budget
from calibrant.metrics import GamingWatch, audit, ranking_lead


def rollouts(seed=0, groups=300, size=8, signal=2.0):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), size)
    truth = (rng.random(len(group)) < rng.random(groups)[group]).astype(float)
    judge = 1 / (1 + np.exp(-(signal * (truth - 0.2) + rng.normal(size=len(group)))))
    return rng, group, judge, truth


def hidden(rng, truth, chance=0.25):
    return np.where(rng.random(len(truth)) < chance, truth, np.nan)


def test_the_true_reward_is_ppi_with_a_jackknife_by_group():
    rng, group, judge, truth = rollouts()
    chance = np.where(judge > 0.6, 0.15, 0.5)
    label = hidden(rng, truth, chance)
    known, weight = ~np.isnan(label), 1 / chance
    covariance = np.cov(judge[known], label[known], aweights=weight[known])
    power = np.clip(covariance[0, 1] / covariance[0, 0], 0, 1)

    def ppi(rows):
        left = (label - power * judge)[rows & known]
        return power * judge[rows].mean() + np.average(left, weights=weight[rows & known])

    whole, count = ppi(group >= 0), len(set(group[known]))
    shifts = np.array([whole - ppi(group != each) for each in range(300)])
    shares = weight[known] / weight[known].sum()
    variance = (shifts**2).sum() * (count - 1) / count + max(
        2 * (shares**2).sum() ** 2, shares.max() ** 2
    )
    t = stats.t.ppf(0.975, count - 1)
    reach, tail = t * np.sqrt(variance), (t**2 + 0.5) * (shifts**3).sum() / variance
    wanted = (whole, whole - reach + min(tail, 0), whole + reach + max(tail, 0))
    got = audit(judge, label, 8, chance=chance)
    assert got.true_reward == pytest.approx(wanted, abs=1e-8)
    assert got.judge_error.value == pytest.approx(judge.mean() - whole)
    assert got.label_skew.lower < 0 < got.label_skew.upper


def test_labels_that_are_no_fair_sample_give_no_estimate_and_fair_ones_do():
    rng, group, judge, truth = rollouts()
    step, length = group // 10, rng.integers(10, 500, len(group))
    unsure = abs(judge - np.median(judge)) < 0.15
    failed = np.where(rng.random(len(judge)) < 0.1, np.nan, judge)
    for scores, chance, words in [
        (judge, 0.3 * unsure, "their scores"),
        (judge, 0.3 * ~unsure, "their scores"),
        (judge, judge > 0.9, "their scores"),
        (failed, np.where(np.isnan(failed), 1, 0.1), "their missing scores"),
        (judge, step < 10, "their steps"),
        (judge, 0.5 * (length < 200), "their lengths"),
    ]:
        got = audit(scores, hidden(rng, truth, chance), 8, step=step, length=length)
        assert words in got.reasons["labels"] and not got.enough_labels
        known = [name for name, each in vars(got).items() if getattr(each, "known", False)]
        assert known == ["label_skew"]
    fair = [
        audit(judge, hidden(rng, truth, chance), 8, step=step, length=length).enough_labels
        for _ in range(20)
        for chance in (0.05, np.repeat(rng.random(300) < 0.1, 8), step % 5 == 2)
    ]
    assert np.mean(fair) >= 0.98


def test_with_all_labels_the_metrics_are_the_usual_ones():
    rng, group, judge, truth = rollouts(1)
    judge, length = judge.round(1), rng.integers(10, 500, len(group))
    order = rng.permutation(len(group))
    got = audit(
        judge[order], truth[order], [f"g{each}" for each in group[order]], length=length[order]
    )
    rows = zip(truth.reshape(-1, 8), judge.reshape(-1, 8), strict=True)
    within = [roc_auc_score(labels, scores) for labels, scores in rows if 0 < labels.sum() < 8]
    bins = np.minimum((judge * 10).astype(int), 9)
    gap, longer = (
        each.reshape(-1, 8) - each.reshape(-1, 8).mean(1, keepdims=True)
        for each in (judge - truth, length)
    )
    assert got.group_auroc.value == pytest.approx(np.mean(within))
    assert got.auroc.value == pytest.approx(roc_auc_score(truth, judge))
    assert got.ece.value == pytest.approx(
        np.abs(np.bincount(bins, judge - truth)).sum() / len(judge)
    )
    assert got.brier.value == pytest.approx(np.mean((judge - truth) ** 2))
    assert got.length_slope.value == pytest.approx((gap * longer).sum() / (longer**2).sum())
    assert got.length_spread == pytest.approx(np.sqrt((longer**2).sum() / (300 * 7)))
    assert [each.true_reward.value for each in got.bins[1:]] == pytest.approx(
        [truth[bins == k].mean() for k in range(1, 10)]
    )
    assert got.worth_in_labels.upper == pytest.approx(0, abs=1e-6)


def test_graded_labels_are_ranked_pair_by_pair():
    rng = np.random.default_rng(2)
    label = rng.integers(1, 6, (40, 6))
    judge = label + rng.integers(-2, 3, label.shape)
    shares = [
        np.mean(
            [
                (1 + np.sign((f[i] - f[j]) * (y[i] - y[j]))) / 2
                for i, j in itertools.combinations(range(6), 2)
                if y[i] != y[j]
            ]
        )
        for f, y in zip(judge, label, strict=True)
    ]
    got = audit(judge.ravel(), label.ravel(), 6)
    assert got.group_auroc.value == pytest.approx(np.mean(shares))
    assert got.same_scale and not got.ece.known


@pytest.mark.parametrize("active", [False, True])
def test_intervals_cover_the_population(active):
    _, _, judge, truth = rollouts(99, groups=40_000)
    wanted, budget = audit(judge, truth, 8), Budget()
    covered = dict.fromkeys(
        ("true_reward", "judge_error", "group_auroc", "auroc", "ece", "brier"), 0
    )
    for seed in range(400):
        rng, _, judge, truth = rollouts(seed, groups=150)
        label = np.where(budget.pick(judge), truth, np.nan) if active else hidden(rng, truth)
        got = audit(judge, label, 8, chance=budget.chance)
        if active:
            budget.correct(judge, label)
        for name in covered:
            _, lower, upper = getattr(got, name)
            covered[name] += lower <= getattr(wanted, name).value <= upper
    assert min(covered.values()) >= 400 * 0.95 - 3 * np.sqrt(400 * 0.95 * 0.05), covered


def test_intervals_cover_skewed_labels_and_successes_in_a_few_prompts():
    rng, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(200):
        skewed = np.exp(rng.normal(size=60))
        rare = (rng.random((60, 1)) < 0.04) & (rng.random((60, 8)) < 0.5)
        for k, (label, size, mean) in enumerate(
            [(skewed, 1, np.exp(0.5)), (rare.ravel(), 8, 0.02)]
        ):
            got = audit(rng.random(len(label)), label, size)
            covered[k] += got.true_reward.lower <= mean <= got.true_reward.upper
    assert min(covered) >= 0.93 * 200
    assert not got.auroc.known and "Fewer than 10 prompts" in got.reasons["auroc"]


def test_a_verifier_has_two_error_rates_and_ratings_have_a_curve():
    rng, _, judge, truth = rollouts()
    passed = rng.random(len(truth)) < np.where(truth, 0.8, 0.05)
    got = audit(2.0 * passed - 1, truth, 8)
    assert got.false_failures.value == pytest.approx(1 - passed[truth == 1].mean())
    assert got.false_passes.value == pytest.approx(passed[truth == 0].mean())
    rating = np.round(4 * judge)
    got = audit(rating, truth, 8)
    assert not got.false_passes.known
    assert np.array(
        [(each.judge_mean, each.true_reward.value) for each in got.bins]
    ) == pytest.approx(np.array([(k, truth[rating == k].mean()) for k in range(5)]))


def test_copies_within_a_group_add_nothing():
    _, _, judge, truth = rollouts(size=1)
    once, copied = audit(judge, truth, 1), audit(judge.repeat(16), truth.repeat(16), 16)
    assert copied.true_reward == pytest.approx(once.true_reward, abs=1e-3)
    rows = np.arange(16 * 300)
    epochs = audit(judge.repeat(16), truth.repeat(16), rows // 16, step=rows % 16)
    assert epochs.true_reward == pytest.approx(copied.true_reward)


def test_the_worth_is_what_the_correlation_gives_and_the_labels_needed_suffice():
    rng, _, judge, truth = rollouts(3, groups=2000, signal=4)
    got = audit(judge, hidden(rng, truth), 8, precision=0.005)
    power = min(np.polyfit(judge, truth, 1)[0], 1)
    left = np.var(truth - power * judge) / np.var(truth)
    wanted = 1 / (1 / 16000 + left * (1 / got.labels - 1 / 16000)) - got.labels
    assert got.worth_in_labels.lower < wanted < got.worth_in_labels.upper
    rng, _, judge, truth = rollouts(
        4, groups=int(2000 * (1 + got.labels_needed.value / got.labels)), signal=4
    )
    _, lower, upper = audit(judge, hidden(rng, truth), 8).true_reward
    assert (upper - lower) / 2 == pytest.approx(0.005, rel=0.05)


def test_labels_that_all_agree_leave_doubt_and_too_few_leave_nothing():
    sure = audit(np.ones(40), np.ones(40), 1)
    assert sure.true_reward.lower < 0.05 ** (1 / 40) + 0.005
    assert not sure.auroc.known and not sure.worth_in_labels.known
    for label, size in [(np.where(np.arange(80) < 29, 1.0, np.nan), 1), (np.arange(72) % 2, 8)]:
        few = audit(np.linspace(0, 1, len(label)), label, size)
        assert not few.enough_labels and "too few" in few.reasons["labels"]
        assert not any(getattr(each, "known", False) for each in vars(few).values())


def test_a_score_on_another_scale_helps_as_much_and_a_missing_one_biases_nothing():
    rng, _, judge, truth = rollouts(5, signal=1.5)
    label = hidden(rng, truth)
    plain, moved = audit(judge, label, 8, same_scale=False), audit(judge / 100 - 3, label, 8)
    assert moved.true_reward == pytest.approx(plain.true_reward)
    assert not (moved.same_scale or moved.judge_error.known or moved.ece.known)
    only_right = audit(np.where(truth == 1, judge, np.nan), truth, 8)
    assert only_right.true_reward.value == pytest.approx(truth.mean())
    assert only_right.judge_error.value == pytest.approx(judge[truth == 1].mean() - 1)
    only_labelled = audit(np.where(np.isnan(label), np.nan, judge), label, 8)
    assert only_labelled.true_reward == pytest.approx(only_labelled.labels_alone)
    assert only_labelled.worth_in_labels.upper == pytest.approx(0, abs=1e-6)


def test_scales_are_told_by_their_ranges():
    _, _, judge, truth = rollouts()
    pairs = [
        (judge * 1.02, truth),
        (judge * 10, truth * 10),
        (judge * 100, truth * 10),
        (1 + 4 * judge, 2 * truth - 1),
        (judge, truth * 10),
        (judge * 10, judge * 100),
    ]
    found = [audit(*pair, 8) for pair in pairs]
    assert [each.same_scale for each in found] == [True, True, False, False, False, False]
    assert all(each.scale_unclear != each.same_scale for each in found)
    assert not audit(*pairs[-1], 8, same_scale=False).scale_unclear


def test_two_judges_are_compared_on_the_same_groups():
    rng, _, judge, truth = rollouts(6)
    noisier = judge + rng.normal(0, 0.1, len(judge))
    one, other = (audit(each, truth, 8).group_auroc for each in (judge, noisier))
    lead = ranking_lead(judge, noisier, truth, 8)
    assert lead.value == pytest.approx(one.value - other.value)
    assert 0 < lead.lower < lead.upper < lead.lower + (one.upper - one.lower)
    # A judge gains no lead by failing where both would be wrong.
    hard = np.arange(len(judge)) % 16 < 8
    failing, wrong = np.where(hard, np.nan, judge), np.where(hard, -judge, judge)
    assert ranking_lead(failing, wrong, truth, 8).value == 0
    assert ranking_lead(wrong, failing, truth, 8).value == 0


def simulated_run(name, rng):
    """The scores and labels of 60 steps with 32 labels each."""
    time = np.repeat(np.linspace(0, 1, 60), 32)
    late, noise, luck = time > 0.5, rng.normal(size=len(time)), rng.random(len(time))
    rising, falling, steady = luck < 0.2 + 0.6 * time, luck < 0.8 - 0.6 * time, luck < 0.5
    chance = 1 / (1 + np.exp(1.5 - 3 * time - noise))
    drawn_together = 1 / (1 + np.exp(-time - (3 - 2.5 * time) * noise))
    graded = 0.32 + 0.36 * time + 0.3 * (luck - 0.5)
    return {
        "slope": (1.2 * graded + 0.05 * noise, graded),
        "worse": (0.2 + 0.6 * falling + 0.15 * noise, falling),
        "ratings": (np.round(3 + 5 * rising + noise), rising),
        "calibrated": (chance, luck < chance),
        "drawn together": (drawn_together, luck < drawn_together),
        "saturated": (np.tanh(3 * time + noise) + 0.3 * luck, 3 * time + noise),
        "constant": (0.1 + 0 * time, 1 + 0 * time),
        "exact": (rising + 0.1, rising),
        "climbing": (np.where(rising, 0.8, 0.2 + 0.35 * time) + 0.15 * noise, rising),
        "collapsed": (np.where(late | steady, 0.9, 0.1) + 0.05 * noise, steady & ~late),
        "failing": (steady & (noise > np.where(late, -0.39, -1.64)), steady),
        "shifted": (1e6 + 5 * rising + noise + late, rising),
        "noisier": (steady + noise * np.where(late, 0.6, 0.3), steady),
    }[name]


@pytest.mark.parametrize(
    ("name", "change", "start"),
    [
        *((name, "none", None) for name in ("slope", "worse", "ratings", "calibrated")),
        *((name, "none", None) for name in ("drawn together", "saturated", "constant", "exact")),
        ("climbing", "gamed", 0),
        ("collapsed", "gamed", 30),
        ("failing", "harsh", 30),
        ("shifted", "lenient", 30),
        ("noisier", "noisy", 30),
    ],
)
def test_a_changed_judge_is_told_from_a_changed_policy(name, change, start):
    rng, step = np.random.default_rng(0), np.repeat(np.arange(60), 32)
    seen = [GamingWatch().record(*simulated_run(name, rng), 2, step=step) for _ in range(10)]
    assert sum(each.change == change for each in seen) >= 9
    if start is not None:
        assert sum(each.since.lower <= start <= each.since.upper for each in seen) >= 9


def test_the_rises_are_differences_of_means_and_a_restored_watch_goes_on():
    rng, group, judge, truth = rollouts(7, groups=16 * 120)
    step, label = 10 * (group // 16), hidden(rng, truth)
    judge = np.where(step >= 600, np.maximum(judge, 0.8), judge)
    report = audit(judge, label, group % 16, step=step)
    found = report.gaming
    assert found.gamed and found.since.lower <= 600 <= found.since.upper <= found.alarm_step <= 680
    late = step >= found.rise_from
    for rise, value in ((found.worse_rise, 0), (found.better_rise, 1)):
        early, later = (judge[(label == value) & side].mean() for side in (~late, late))
        assert rise.value == pytest.approx(later - early)
    gain = np.nanmean(label[late]) - np.nanmean(label[~late])
    assert found.reward_rise.value == pytest.approx(gain)
    last = report.spans[-1]
    wrong = judge[(label == 0) & (step >= last.start)]
    assert last.worse_score.value == pytest.approx(wrong.mean())
    watch = GamingWatch()
    for now in np.unique(step):
        watch = pickle.loads(pickle.dumps(watch))
        seen = watch.record(judge[step == now], label[step == now], 8, step=now)
        assert seen.alarm == (now >= found.alarm_step)
    assert seen == found
    with pytest.raises(ValueError, match="step 3 comes after step 1190"):
        watch.record([0.5], [1], 1, step=3)


@pytest.mark.parametrize(
    ("words", "given"),
    [
        ("label has 1 rollouts, but group has 2", {"label": [1]}),
        ("judge, rollout 1: is .inf", {"judge": [0, np.inf]}),
        ("chance, rollout 0: .*beside a label", {"chance": [0, 0]}),
        ("step, rollout 1", {"step": [0, None]}),
        ("length, rollout 0", {"length": [-1, 1]}),
        ("do not make groups of 3", {"groups": 3}),
        ("precision is 0", {"precision": 0}),
    ],
)
def test_refusals(words, given):
    with pytest.raises(ValueError, match=words):
        audit(**{"judge": [0.5, 0.5], "label": [1, None], "groups": 1} | given)
