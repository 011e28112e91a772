"""The verifier's veto, sharp confidence, and discrimination in large groups."""

from math import exp, inf, nan

import numpy as np
import pytest

from calibrant import advantage, calibrate, pipeline, reward


def test_the_veto_lifts_blame_only_from_rollouts_that_pass(array):
    given = array([[-1, 2], [-1, 2], [-1, 2], [nan, -3]])
    result = calibrate.verifier_veto(given, [1, 0.7, None, 2], passing_reward=1)
    array.check(result.token_rewards, [[0, 2], [-1, 2], [nan, nan], [nan, 0]])
    lenient = calibrate.verifier_veto(given, [1, 0.7, None, 0.69], passing_reward=0.7)
    array.check(lenient.token_rewards, [[0, 2], [0, 2], [nan, nan], [nan, -3]])


@pytest.mark.parametrize(
    ("scale", "wanted"), [(0.1, [1, 1, exp(-2)]), (1, [1, 1, exp(-0.2)]), (1e-300, [1, 1, 0])]
)
def test_sharp_confidence(array, scale, wanted):
    trust = calibrate.ReliabilityProduct(calibrate.SharpConfidence(entropy_scale=scale))
    result = pipeline(trust)(
        token_rewards=array([[1, 1, 1]]), teacher_entropy=array([[0, -1e-4, 0.2]])
    )
    array.check(result.token_rewards, [wanted])


def test_both_before_grpo(array):
    stages = pipeline(
        reward.TeacherLogprob(),
        calibrate.VerifierVeto(),
        calibrate.ReliabilityProduct(calibrate.SharpConfidence()),
        advantage.Reshaped(advantage.DrGrpo(), beta=0.5),
    )
    result = stages(
        groups=2,
        reward=[1, 0],
        logprobs=array([[-1, -1], [-1, -1]]),
        teacher_logprobs=array([[-3, 0], [-3, 0]]),
        teacher_entropy=array([[0, 0.1], [0, 0.1]]),
    )
    array.check(result.advantages, [[0.5, 0.5 + 0.5 / exp(1)], [-1.5, -0.5 + 0.5 / exp(1)]])


@pytest.mark.parametrize(("verdicts", "levels"), [(2, 3), (2, 10**6), (7, 5), (10**6, 10**6)])
def test_discrimination_counts_every_pair(verdicts, levels):
    dice = np.random.default_rng(verdicts + levels)
    merit = dice.random(333)
    rewards = np.floor(merit * verdicts)
    signal = 1 + np.floor((merit + dice.random(333)) / 2 * levels)
    better = rewards[:, None] > rewards
    trust = np.sign(signal[:, None] - signal)[better].mean()
    stages = pipeline(calibrate.ReliabilityProduct(calibrate.Discrimination()))
    result = stages(token_rewards=signal[:, None], reward=rewards, groups=333)
    np.testing.assert_allclose(result.token_rewards[:, 0], trust * signal, rtol=1e-14)


def test_settings_are_checked():
    with pytest.raises(ValueError, match="passing_reward is inf"):
        calibrate.verifier_veto([[1]], [1], passing_reward=inf)
    with pytest.raises(ValueError, match="entropy_scale is 0"):
        calibrate.SharpConfidence(entropy_scale=0)
