"""The verifier's veto, sharp confidence, RLSD, and discrimination in large groups."""

from math import exp, inf, nan

import numpy as np
import pytest

from calibrant import calibrate, pipeline, recipes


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


def test_the_recipes(array):
    scores = {"logprobs": array([[-1, -1]] * 3), "teacher_logprobs": array([[-3, -0.9]] * 3)}
    given = {"reward": [1, 0, None], "groups": 3, "divide_by_std": False, **scores}
    result = recipes.veto(beta=0.5, **given)
    praise = 0.05
    array.check(result.advantages, [[0.5, 0.5 + praise], [-1.5, praise - 0.5], [0, 0]])
    assert result.missing.tolist() == [False, False, True]
    weights = [[0.8, exp(0.1)], [1.2, exp(-0.1)], [0, 0]]
    wanted = [
        [a * (1 + w) / 2 for w in row] for a, row in zip([0.5, -0.5, 0], weights, strict=True)
    ]
    array.check(recipes.rlsd(**given).advantages, wanted)
    given["teacher_logprobs"] = array([[-inf, nan]] * 3)
    array.check(recipes.rlsd(lam=1, clip=3, **given).advantages, [[0, 0.5], [-2, -0.5], [0, 0]])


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
