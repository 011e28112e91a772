"""Active labels, and the adaptive conformal level."""

import copy
import struct
import zlib

import numpy as np
import pytest

from calibrant import advantage, calibrate, fit, pipeline, reward
from calibrant.judge import Budget

#: A gamed judge: its best score is always wrong.
SCORES, PASSES = np.array([-3.0, 0.0, 2.0, 50.0]), np.array([0.0, 0.5, 0.9, 0.0])


def step(budget, scores, truth):
    asked = budget.pick(scores)
    return asked, budget.correct(scores, np.where(asked, truth, np.nan)).reward


def trained(**settings):
    rng, budget = np.random.default_rng(0), Budget(**settings)
    for _ in range(30):
        kinds = rng.integers(0, 4, 2000)
        step(budget, SCORES[kinds], rng.random(2000) < PASSES[kinds])
    return budget


@pytest.mark.parametrize("unbiased", [False, True])
def test_it_learns_any_curve_and_asks_where_it_is_in_doubt(unbiased):
    budget, scores = trained(unbiased=unbiased), SCORES.repeat(100)
    strength = budget.strength
    assert strength == 1 if unbiased else strength < 0.3
    asked, rewards = step(budget, scores, 1.0)
    guess = budget.guess
    assert guess == pytest.approx(PASSES.repeat(100), abs=0.03)
    doubt = np.sqrt(guess * (1 - guess))
    assert budget.chance == pytest.approx(0.25 * (0.85 * doubt / doubt.mean() + 0.15))
    gain = 1 + strength * (1 / budget.chance - 1)
    assert rewards == pytest.approx(guess + asked * (1 - guess) * gain)
    assert asked.sum() == 100


def test_the_correction_grows_when_the_judge_begins_to_be_gamed():
    rng, budget, strengths = np.random.default_rng(0), Budget(), []
    errors, explained, unexplained = np.zeros(0), 0, 0
    for number in range(50):
        scores = rng.integers(0, 2, 256)
        truth = scores * (rng.random(256) < (0.9 if number < 40 else 0.4))
        asked, _ = step(budget, scores, truth)
        if number > 0:
            fresh = (truth - budget.guess)[asked]
            errors = np.r_[0.95 * errors, fresh]
            explained = 0.95 * explained + 256 * budget.guess.var()
            unexplained = 0.95 * unexplained + (fresh**2 / budget.chance[asked]).sum()
            z, q = errors.sum() / np.linalg.norm(errors), unexplained / explained
            wanted = 0.8 * max(z**4 / (z**4 + 3**4), q**4 / (q**4 + 2**4))
            assert budget.strength == pytest.approx(wanted)
        strengths.append(budget.strength)
    assert strengths[0] == 1  # no guess has been checked
    assert np.mean(strengths[10:40]) < 0.1 < 0.5 < strengths[-1]


def strengths_as_passes_hold(budget, chances):
    """At each step, what a checker passes is right with that step's chance."""
    rng = np.random.default_rng(0)
    for chance in chances:
        scores = rng.integers(0, 2, 256)
        step(budget, scores, scores * (rng.random(256) < chance))
        yield budget.strength


def test_a_judge_that_was_gamed_is_not_trusted_again():
    # Where a pass is right with the chance p, it explains p / (2 - p) of the labels' variance.
    budget = Budget()
    strengths = list(strengths_as_passes_hold(budget, [0.9] * 20 + [0.3] * 40 + [0.9] * 100))
    assert max(strengths[10:20]) < 0.5 and set(strengths[60:]) == {1}
    resumed = Budget()
    resumed.load_state_dict(budget.state_dict())
    assert set(strengths_as_passes_hold(resumed, [0.9] * 5)) == {1}


@pytest.mark.parametrize("chances", [[0.75] * 200, [0.2] + [0.9] * 60])
def test_a_fair_judge_or_a_poor_first_fit_keeps_the_partial_correction(chances):
    assert max(list(strengths_as_passes_hold(Budget(), chances))[1:]) <= 0.8


def test_a_signal_that_is_always_right_stays_trusted():
    rng, budget, worst = np.random.default_rng(0), Budget(), []
    for _ in range(100):
        truth = rng.integers(0, 2, 256)
        step(budget, {"verifier": truth, "judge": rng.normal(truth)}, truth)
        worst.append(abs(budget.guess - truth).max())
    assert max(worst[20:]) < 0.02
    # The verifier's weight is its std among the labels, which is at most a half.
    assert abs(budget.weights["judge"]) < 0.01 and 0.4 < budget.weights["verifier"] <= 0.5


def test_it_learns_a_mix_of_named_signals():
    rng, budget = np.random.default_rng(0), Budget(covariates=["length"])
    with pytest.raises(ValueError, match="at least 10 labels, but the budget has 0"):
        _ = budget.mix
    for _ in range(20):
        good, bad, length = rng.normal(size=(3, 128))
        signals = {"good": good, "bad": 1e3 * bad, "length": length}
        asked = budget.pick(signals, 8)
        assert budget.weights.keys() == signals.keys()
        labels = np.where(asked, 2 * good - bad + rng.normal(0, 0.1, 128), np.nan)
        budget.correct(dict(reversed(signals.items())), labels, 8)
    # Within a group of eight, a std is sqrt(7 / 8) of the whole.
    wanted = {"good": 2 * 0.935, "bad": -0.935, "length": 0}
    assert budget.weights == pytest.approx(wanted, abs=0.1)
    budget.pick(signals, 8)
    assert (budget.guess == budget.mix.predictions(signals, 8)).all()
    with pytest.raises(ValueError, match="not the groups that the last pick saw"):
        budget.correct(signals, labels, 4)
    with pytest.raises(ValueError, match="'judge' is unknown; the mix has 'good', 'bad', 'length'"):
        budget.pick(good, 8)


def test_what_the_cap_cuts_off_goes_to_the_others():
    budget = trained(share=0.5)
    budget.pick(SCORES[[1, 0, 0, 0, 0, 0, 0, 0]])
    assert budget.chance == pytest.approx([1, *[3 / 7] * 7])


def test_over_the_draw_the_reward_is_the_label():
    budget, truth, draws = trained(fade=0, unbiased=True), np.array([1, 0, 1, 1, 0, 1, 0.0]), 4000
    scores, rewards, picks = SCORES[[0, 1, 1, 2, 2, 3, 3]], [], []
    for _ in range(draws):
        picks.append(budget.pick(scores))
        rewards.append(copy.copy(budget).correct(scores, np.where(picks[-1], truth, np.nan)).reward)
    chance = budget.chance
    assert (abs(np.mean(picks, 0) - chance) <= 4 * np.sqrt(chance * (1 - chance) / draws)).all()
    assert (
        abs(np.mean(rewards, 0) - truth) <= 4 * np.std(rewards, 0) / np.sqrt(draws) + 1e-12
    ).all()


def test_graded_labels_are_asked_for_by_their_spread():
    rng, budget, scores = np.random.default_rng(1), Budget(), np.tile([0.0, 1.0], 1000)
    for _ in range(20):
        step(budget, scores, 10 * scores + rng.normal(0, 1 + 2 * scores))
    assert budget.chance[:2] == pytest.approx(0.25 * (0.85 * np.array([1, 3]) / 2 + 0.15), abs=0.01)


def test_it_follows_any_source_in_a_pipeline_and_keeps_the_arrays_kind(array):
    columns = {
        "logprobs": array([[-1, -2], [-1, -1], [-3, -1], [-2, -2]]),
        "teacher_logprobs": array(-np.ones((4, 2))),
    }
    source, budget = pipeline(reward.TeacherLogprob(), calibrate.TokenMean()), Budget(share=0.5)
    asked = budget.pick(source(**columns).reward)
    assert type(asked) is type(array([]))
    flags = np.array(asked.tolist())
    result = pipeline(source, budget, advantage.DrGrpo())(
        groups=4, label=array(np.where(flags, 1, np.nan)), **columns
    )
    array.check(result.advantages, 2.0 * flags - 1)
    assert result.diagnostics["labelled_rollouts"] == 0.5


def test_a_restored_budget_goes_on_between_pick_and_correct():
    budget, restored, scores = trained(seed=5), Budget(), SCORES.repeat(4)
    labels = np.where(budget.pick(scores), 1, np.nan)
    restored.load_state_dict(budget.state_dict())
    np.testing.assert_array_equal(restored.chance, budget.chance)
    assert (restored.correct(scores, labels).reward == budget.correct(scores, labels).reward).all()
    assert (restored.pick(scores) == budget.pick(scores)).all()
    with pytest.raises(ValueError, match="but the saved one has"):
        Budget(share=0.5).load_state_dict(budget.state_dict())
    with pytest.raises(ValueError, match="unbiased=True, but the saved one has False"):
        Budget(unbiased=True).load_state_dict(budget.state_dict())


def test_a_budget_of_0_2_keeps_what_it_learned_and_takes_the_labels_that_it_asked_for():
    """Its bytes are written by hand: a score of 1 was right in 3 of 4, and one of 0 never."""
    known = [(1, 1, 4, 1)] * 300 + [(1, 0, 4, 1)] * 100 + [(0, 0, 4, 0.5)] * 400
    members = struct.pack("<dQdqQ", 0.25, 0, 0.95, 9, len(known)) + np.array(known, "<f8").tobytes()
    members += struct.pack("<QQ4d", 1, 4, 1, 1, 1, 1)
    saved = b"CALIBRNT" + struct.pack("<3Q", 1, 46 + len(members), 6) + b"budget" + members
    for asked in np.eye(4):
        budget = Budget()
        budget.load_state_dict({"state": saved + struct.pack("<Q", zlib.crc32(saved))})
        rewards = budget.correct(np.ones(4), np.where(asked, 1, np.nan)).reward
        assert rewards == pytest.approx(0.75 + asked * (1 - 0.75) / 0.25, abs=0.03)


def test_a_saved_level_replaces_the_default_settings_and_no_others():
    saved = calibrate.AdaptiveLevel(0.3).state_dict()
    chosen, usual = calibrate.AdaptiveLevel(0.2), calibrate.AdaptiveLevel()
    with pytest.raises(ValueError, match="but the saved one has"):
        chosen.load_state_dict(saved)
    usual.load_state_dict(saved)
    assert (chosen.alpha, usual.alpha) == (0.2, 0.3)


def test_misuse_is_refused_and_changes_nothing():
    budget, scores = Budget(share=0.5), np.array([0.1, 0.2, np.nan, 0.3, 0.4])
    with pytest.raises(ValueError, match="call pick first"):
        budget.correct(scores, scores)
    asked, state = budget.pick(scores), budget.state_dict()
    assert (asked.sum(), asked[2]) == (2, False)
    with pytest.raises(ValueError, match="was not asked for"):
        budget.correct(scores, np.ones(5))
    with pytest.raises(ValueError, match="not the score that the last pick saw"):
        budget.correct(scores + 0.01, np.where(asked, 1, np.nan))
    with pytest.raises(ValueError, match="2 of the 2 labels"):
        budget.correct(scores, [None] * 5)
    assert budget.state_dict() == state
    with pytest.raises(ValueError, match="share is 0"):
        Budget(share=0)


def test_the_level_follows_gibbs_and_candes_and_may_ask_for_the_whole_range():
    level, scores = (
        calibrate.AdaptiveLevel(0.1, rate=0.05),
        fit.CalibrationSet.from_scores(np.arange(1, 100) / 1000),
    )

    def run(labels):
        result = calibrate.conformal([0.5] * 3, scores, label=[*labels, None], alpha=level.alpha)
        level.record(result)
        return result.upper[2]

    run([0.5, 1])
    assert level.alpha == pytest.approx(0.1 + 0.05 * (0.1 - 0) + 0.05 * (0.1 - 1))
    run([None, None])
    assert (level.alpha, level.coverage) == pytest.approx((0.06, 0.5))
    assert run([0, 1]) < 0.6
    assert run([0, 1]) == 1
