"""The manual's hooks for other trainers, through their own code where that is installed."""

import asyncio
import inspect
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import typing_extensions

from snippets import snippets

SCORES = [{"tests": 1, "judge": 8}, {"tests": 0, "judge": 3}, {"judge": 6}, {}]


@pytest.fixture(scope="module")
def hooks():
    names = {}
    exec(next(each.code for each in snippets() if "def for_slime" in each.code), names)
    # The last rollout has no score, and so no part in its group.
    columns = {"tests": [1, 0, np.nan], "judge": [8, 3, 6]}
    rewards = names["mix"].predictions(columns, 3)
    return SimpleNamespace(**names, wanted=[*(rewards - rewards.mean()), 0])


def test_slime(hooks):
    samples = [SimpleNamespace(group_index=id_, reward=each) for each in SCORES for id_ in (7, 3)]
    rewards, advantages = hooks.for_slime(None, samples)
    assert advantages == pytest.approx(np.repeat(hooks.wanted, 2))
    assert rewards[0] - rewards[2] == pytest.approx(advantages[0] - advantages[2])


def test_skyrl(hooks, monkeypatch):
    # Before Python 3.12, pydantic refuses the one that SkyRL uses.
    monkeypatch.setattr("typing.TypedDict", typing_extensions.TypedDict)
    skyrl = pytest.importorskip("skyrl.backends.skyrl_train.utils.ppo_utils")
    skyrl.register_advantage_estimator("calibrant")(hooks.for_skyrl)
    rewards = torch.tensor([[0, 1.0], [0.25, 0], [0, 0], [0, 0]])
    mask = torch.tensor([[1, 1], [1, 0], [1, 1], [1, 1]])
    index = ["a", "a", "a", "pad0"]  # it pads a batch with groups of one
    ours, theirs = (
        skyrl.compute_advantages_and_returns(rewards, mask, index, name, config=None)
        for name in ("calibrant", "rloo")
    )
    torch.testing.assert_close(ours, theirs)


def test_tinker(hooks):
    types = pytest.importorskip("tinker_cookbook.rl.types")
    from tinker_cookbook.rl.data_processing import compute_advantages

    ours, theirs = (
        list(inspect.signature(each.compute_group_rewards).parameters)
        for each in (hooks.ForTinker, types.EnvGroupBuilder)
    )
    assert ours == theirs
    episodes = [
        types.Trajectory([types.Transition(None, None, paid, True, scores)], None)
        for paid, scores in enumerate(SCORES)
    ]
    returned = asyncio.run(hooks.ForTinker().compute_group_rewards(episodes, []))
    group = types.TrajectoryGroup(episodes, *map(list, zip(*returned, strict=True)))
    assert compute_advantages([group])[0].tolist() == pytest.approx(hooks.wanted, abs=1e-6)
