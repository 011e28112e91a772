"""Verdicts on pairs, against a plain dense calculation and values worked out by hand."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

from calibrant import DataError, fit, judge


def plainly(first, second, verdict, groups, penalty, bias):
    """Newton's method on one dense matrix, and the variances from its whole inverse."""
    given = ~np.isnan(verdict)
    unit = np.eye(len(groups) + 1)
    design = (unit[first] - unit[second] + unit[-1] * (bias is None))[given]
    theta = np.zeros(len(unit))
    for _ in range(50):
        p = expit(design @ theta + (bias or 0))
        inverse = np.linalg.inv(design.T * (p * (1 - p)) @ design + penalty * unit)
        theta -= inverse @ (design.T @ (p - verdict[given]) + penalty * theta)
    judged = design[:, :-1].any(axis=0)
    peers = (groups[:, None] == groups) & judged
    centring = np.eye(len(groups)) - peers / peers.sum(axis=1, keepdims=True).clip(1)
    errors = np.sqrt(np.diag(centring @ inverse[:-1, :-1] @ centring.T))
    return *np.where(judged, [theta[:-1], errors], np.nan), theta[-1] + (bias or 0)


@pytest.mark.parametrize(("penalty", "bias"), [(0.1, None), (1e-3, None), (2, 0), (0.1, -0.7)])
def test_any_mix_of_verdicts_gives_the_plain_fit(penalty, bias):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat([7, -3, 2**40, 5, 0], [1, 2, 5, 8, 14]))
    every = [(i, j) for i, j in itertools.permutations(range(30), 2) if groups[i] == groups[j]]
    first, second = rng.choice(every, 45).T
    verdict = rng.choice([0, 1, 1, 0.5, 0.93, 0.2, np.nan], 45)
    got = fit.bradley_terry(first, second, verdict, groups, penalty=penalty, first_bias=bias)
    reward, error, bias = plainly(first, second, verdict, groups, penalty, bias)
    assert 1 < np.isnan(reward).sum() < 15
    wanted = [reward, error, reward - 1.959963985 * error, reward + 1.959963985 * error]
    np.testing.assert_allclose(got[:4], wanted, atol=1e-7)
    assert got.first_bias == pytest.approx(bias, abs=1e-9)


def test_a_rollout_that_always_wins_stays_finite(array):
    # The slope of the loss in the winner's strength t is 0.1 t - 2 sigmoid(-2 t).
    wanted = brentq(lambda t: 0.1 * t - 2 * expit(-2 * t), 0, 9)
    got = fit.bradley_terry([0, 1], [1, 0], array([1, 0]), ["a", "a", "b"])
    array.check(got.reward, [wanted, -wanted, math.nan])


def test_a_ring_of_exact_probabilities_gives_back_the_strengths_and_the_bias():
    groups = np.arange(600) % 100
    truth = np.random.default_rng(1).normal(size=(6, 100))
    truth = (truth - truth.mean(axis=0)).ravel()
    first, second = judge.pick_pairs(groups)
    verdict = expit(truth[first] - truth[second] + 0.8)
    got = fit.bradley_terry(first, second, verdict, groups, penalty=1e-9)
    np.testing.assert_allclose([*got.reward, got.first_bias], [*truth, 0.8], atol=1e-6)


def test_a_judge_that_sees_only_the_order_teaches_nothing():
    groups = np.arange(32) // 4
    got = fit.bradley_terry(*judge.pick_pairs(groups), np.ones(32), groups)
    assert not got.reward.any()
    assert got.first_bias > 3


def test_a_list_of_winners_needs_a_bias_of_0():
    listed = (np.arange(0, 40, 2), np.arange(1, 40, 2), np.ones(20), np.arange(40) // 2)
    with pytest.raises(ValueError, match=r"same place wins all 20 .* first_bias to 0"):
        fit.bradley_terry(*listed)
    wanted = brentq(lambda t: 0.1 * t - expit(-2 * t), 0, 9)
    assert fit.bradley_terry(*listed, first_bias=0).reward == pytest.approx([wanted, -wanted] * 20)


@pytest.mark.parametrize("given", [([], [], [], []), ([], [], [], [0]), ([0], [1], [None], [0, 0])])
def test_without_verdicts_every_rollout_is_missing(given):
    got = fit.bradley_terry(*given)
    np.testing.assert_array_equal(got[:4], np.full((4, len(given[3])), np.nan))


def test_each_group_is_one_ring_whose_order_follows_the_seed():
    groups = ["a", "b", "a", "lone", "b", *"aaaaa"]
    after = dict(zip(*judge.pick_pairs(groups), strict=True))
    assert (after[1], after[4], len(after)) == (4, 1, 9)
    walk = list(itertools.accumulate(range(7), lambda row, _: after[row], initial=0))
    assert sorted(walk) == [0, 0, 2, 5, 6, 7, 8, 9]
    rings = (zip(*judge.pick_pairs([0] * 4, seed=seed), strict=True) for seed in range(60))
    assert len(set(map(frozenset, rings))) == 6


@pytest.mark.parametrize(
    ("words", "first", "second", "verdict"),
    [
        ("first, pair 1: is 3, but groups has 3", [0, 3], [1, 0], [1, 1]),
        ("second, pair 0: is -1", [0], [-1], [1]),
        ("second, pair 0: is in another group", [0], [2], [None]),
        ("second, pair 0: is the same rollout", [1], [1], [1]),
        ("verdict, pair 1: is -1; expected 1 if the first wins", [0, 1], [1, 0], [1, -1]),
        ("verdict, pair 0: is inf", [0], [1], [math.inf]),
    ],
)
def test_a_bad_pair_is_named(words, first, second, verdict):
    with pytest.raises(DataError, match=words):
        fit.bradley_terry(first, second, verdict, [0, 0, 1])


def test_bad_settings_and_lengths_are_refused():
    with pytest.raises(ValueError, match="have 1, 1 and 2 values"):
        fit.bradley_terry([0], [1], [1, 0], [0, 0])
    with pytest.raises(ValueError, match="the penalty is 0"):
        fit.bradley_terry([0], [1], [1], [0, 0], penalty=0)
    with pytest.raises(ValueError, match="first_bias is"):
        fit.bradley_terry([0], [1], [1], [0, 0], first_bias=math.nan)
