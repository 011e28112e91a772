"""Active labels, and the adaptive conformal level."""

import copy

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


def test_it_learns_any_curve_and_asks_where_it_is_in_doubt():
    budget, scores = trained(), SCORES.repeat(100)
    asked, rewards = step(budget, scores, 1.0)
    guesses = np.array([rewards[~asked & (scores == each)][0] for each in SCORES])
    assert guesses == pytest.approx(PASSES, abs=0.03)
    doubt = np.sqrt(guesses * (1 - guesses)).repeat(100)
    assert budget.chance == pytest.approx(0.25 * (0.85 * doubt / doubt.mean() + 0.15))
    assert rewards == pytest.approx(
        guesses.repeat(100) + asked * (1 - guesses.repeat(100)) / budget.chance
    )
    assert asked.sum() == 100


def test_what_the_cap_cuts_off_goes_to_the_others():
    budget = trained(share=0.5)
    budget.pick(SCORES[[1, 0, 0, 0, 0, 0, 0, 0]])
    assert budget.chance == pytest.approx([1, *[3 / 7] * 7])


def test_over_the_draw_the_reward_is_the_label():
    budget, truth, draws = trained(fade=0), np.array([1, 0, 1, 1, 0, 1, 0.0]), 4000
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
        fit.CalibrationSet.from_scores(np.arange(1, 100) / 500),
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
