"""Lists whose rows differ in their number of turns or criteria."""

import numpy as np
import pytest
import torch

from calibrant import DataError, Result, advantage, pipeline, reward


def rows(values):
    return [pytest.approx(list(map(float, row)), nan_ok=True) for row in values]


def test_episodes_of_any_length():
    progress = [[0.5, 1], [0.2]]
    for safety in ({"safe": [[1, 1], [1]]}, {}):
        result = advantage.turns([1, 0], 2, progress=progress, **safety)
        assert rows(result.advantages) == [[0.9, 0.5], [-0.9]]
    mask = [[1, 0, 1, 1], [0, 1, 0, 0]]
    bounds = advantage.turn_bounds(mask)
    assert bounds == {"turn_begin": [[0, 2], [1]], "turn_end": [[1, 4], [2]]}
    stages = pipeline(advantage.Turns(), advantage.OntoTokens())
    result = stages(reward=[1, 0], groups=2, progress=progress, mask=mask, **bounds)
    assert rows(result.advantages) == [[0.9, 0, 0.5, 0.5], [0, -0.9, 0, 0]]


def test_plain_rewards_equal_a_plain_loop(array):
    rng = np.random.default_rng(0)
    earned = [rng.integers(-4, 5, count) for count in (3, 1, 0, 5, 2, 2, 4, 1)]
    outcomes = rng.integers(0, 2, 8)

    def by_hand(own, turn):
        group = range(own // 4 * 4, own // 4 * 4 + 4)
        returns = [sum(earned[k][turn:]) for k in group if len(earned[k]) > turn]
        return sum(earned[own][turn:]) - np.mean(returns) + outcomes[own] - outcomes[group].mean()

    result = advantage.turn_returns([array(row) for row in earned], 4, reward=array(outcomes))
    wanted = [[by_hand(own, turn) for turn in range(len(row))] for own, row in enumerate(earned)]
    assert [pytest.approx(row, abs=1e-6) for row in wanted] == [
        row.tolist() for row in result.advantages
    ]


@pytest.mark.parametrize("failed", [[None, 9], [9, np.nan, 9], None])
def test_a_failed_turn_is_missing(failed):
    result = advantage.turn_returns([[2, -1], [4], failed], 3)
    assert rows(result.advantages[:2]) == [[-1.5, 0], [1.5]]
    assert not result.advantages[2].any()
    assert result.missing.tolist() == [False, False, True]


@pytest.mark.parametrize("last", [[4], [4, 0]])
def test_rows_may_be_any_tensors(last):
    earned = [torch.tensor(row, dtype=torch.bfloat16).requires_grad_() for row in ([2, -1], last)]
    assert advantage.turn_returns([None, *earned], 3).advantages[1][0] == -1.5


def test_turn_rewards_may_come_from_a_sum():
    def unsafe(safe):
        return Result(turn_rewards=safe - 1)

    stages = pipeline(reward.Sum(reward.GivenTurns(), unsafe), advantage.TurnReturns())
    result = stages(groups=2, turn_rewards=[[4, 0], [2]], safe=[[0.5, 1], [1]])
    assert rows(result.turn_rewards) == [[3.5, 0], [2]]
    assert rows(result.advantages) == [[-0.125, 0], [0.125]]


def test_a_rubric_for_each_prompt(array):
    scores, weights = [[1, 0, 1], [1, 1, 0]], [[5, 1, -2], [2, 3, 0]]
    array.check(reward.rubric(array([1, 0]), array(scores), weights=array(weights)).reward, [4, 5])
    ragged = {"scores": [[1] * 40, [1, None], None], "score_weights": [[1] * 40, [2, 0], [1]]}
    np.testing.assert_equal(pipeline(reward.Rubric())(**ragged).reward, [40, 2, np.nan])
    assert reward.rubric(scores=[[1] * 40], weights=[2] * 40).reward == [80]
    assert np.isnan(reward.rubric(scores=[None, None], weights=[[1, 2], [1, 1]]).reward).all()


def test_lists_that_disagree_are_named():
    with pytest.raises(ValueError, match="safe, rollout 1: has 2 turns, but progress has 1"):
        advantage.turns([1, 0], 2, [[0.5, 1], [0.2]], [[1, 1], [1, 1]])
    with pytest.raises(ValueError, match="rollout 1: has 2 criteria, but scores has 1"):
        reward.rubric(scores=[[1, 0], [1]], weights=[[1, 1], [1, 1]])
    with pytest.raises(DataError, match="progress, rollout 1, turn 1: is out of range"):
        advantage.turns([1, 0], 2, [[0.2], [0.5, 2]])
    with pytest.raises(TypeError, match="take no turn_offsets"):
        advantage.turns([1, 0], 2, [[0.5, 1], [0.2]], turn_offsets=[0, 2, 3])
