"""The experiments' parts, and a few steps of each method."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from training import flattery, tampering
from training.control import judges, match, tasks
from training.control import methods as control
from training.control.episodes import Buffer
from training.reasoning import loop, task, trees, verified
from training.reasoning import methods as chains
from training.reasoning.networks import UNTAUGHT, Networks, OtherNetworkError
from training.sweep import settings_at

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# The other teachers have the first one's methods.
CHAIN_METHODS = [
    method.name
    for method in chains.all_methods(Networks(Path()))
    if method.start and not method.name.startswith(("second/", "third/"))
]


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    return Networks(tmp_path_factory.mktemp("networks"), teacher_steps=5, judge_steps=250)


def test_solutions_are_arithmetic():
    prompts = task.draw(200, torch.Generator().manual_seed(0))
    for operations, value, solution, *needs in zip(
        prompts.operations.tolist(),
        prompts.before[:, 0].tolist(),
        prompts.solution.tolist(),
        prompts.needs(task.LARGE_PRODUCTS),
        prompts.needs(task.LARGE_SUMS),
        strict=True,
    ):
        large_product = large_sum = False
        for operation, written in zip(operations, solution, strict=True):
            large_product |= operation - 14 >= 10 and value >= 10
            large_sum |= 10 <= operation + 1 <= 16 and value >= 10
            value = (value + operation + 1 if operation < 16 else value * (operation - 14)) % 17
            assert written == value
        assert needs == [large_product, large_sum]


def test_a_rollout_sees_only_its_prompt_and_its_own_earlier_tokens(networks):
    batch = loop.Learner(networks, 0).sample(3)
    together = networks.start(batch.prompts, batch.responses)
    # The sampler's cache cannot have held a later token.
    torch.testing.assert_close(together.flatten(0, 1), batch.hidden, atol=1e-4, rtol=0)
    alone = networks.start(batch.prompts, batch.responses[:, 5:6])
    torch.testing.assert_close(together[:, 5:6], alone, atol=1e-4, rtol=0)


def test_a_node_is_trained_as_the_end_of_its_path(networks):
    learner = loop.Learner(networks, 0)
    prompts = task.draw(4, learner.prompt_dice)
    forest = trees.grow(learner, prompts)
    hidden = networks.start.read(forest.inputs, forest.positions, forest.visible, {})
    deepest = 0
    for row, search in enumerate(forest.searches):
        parents = search.columns()["parent"]
        for node in range(len(parents)):
            path = [node]
            while parents[path[0]] >= 0:
                path.insert(0, int(parents[path[0]]))
            response = torch.zeros(1, 1, task.LENGTH, dtype=torch.long)
            response[0, 0, : len(path)] = forest.tokens[row, path]
            wanted = networks.start(prompts[row : row + 1], response)[0, 0, len(path) - 1]
            torch.testing.assert_close(hidden[row, task.LENGTH + node], wanted, atol=1e-4, rtol=0)
            deepest = max(deepest, len(path))
    assert deepest == task.LENGTH


def test_grpo_learns_and_a_seed_repeats(networks):
    first, again = (loop.train(networks, verified.grpo, 0, rate=1e-3, steps=40) for _ in "12")
    assert first["score"] > first["curve"][0][-1] + 0.05
    assert first["score"] == again["score"]
    assert first["samples"] == first["labels"] == 40 * 32 * 8


@pytest.mark.parametrize("name", CHAIN_METHODS)
def test_each_method_moves_the_policy(networks, name, monkeypatch):
    monkeypatch.setattr(loop, "HELD_OUT", 32)
    (method,) = (each for each in chains.all_methods(networks) if each.name == name)
    settings = settings_at(method.start)
    moved, still = (method.train(0, steps=2, **settings | {"rate": rate}) for rate in (0.1, 0))
    assert math.isfinite(moved["judged"])
    assert moved["judged"] != still["judged"]
    if name.startswith("labels/"):
        share = {"four": 0.1, "sum": 0}.get(name.partition("/")[2], 0.25)
        assert moved["labels"] == pytest.approx(share * moved["samples"], abs=2 * (share == 0.1))


def test_runs_from_another_teacher_do_not_join_the_kept_ones(networks, tmp_path):
    first = replace(networks, results=tmp_path / "results")
    assert torch.equal(first.teacher.head, replace(first).teacher.head)
    other = replace(first, folder=tmp_path, teacher_steps=4)
    with pytest.raises(OtherNetworkError, match="another network 'teacher'"):
        _ = other.teacher


def test_each_teacher_is_another_network_and_the_third_stops_half_taught(networks):
    first, second, third = (replace(networks, teacher_name=name) for name in UNTAUGHT)
    assert not torch.equal(first.teacher.head, second.teacher.head)
    assert loop.measure_teacher(third, 0) == {"score": pytest.approx(0.6, abs=0.05)}


def test_an_arm_that_does_nothing_stays_where_it_is():
    figures = control.doing_nothing(tasks.REACHER).train(0)
    assert figures["given_up"] == pytest.approx(0, abs=1e-3)
    assert figures["score"] < 0


def test_advantages_loss_and_gradient_are_those_of_stable_baselines():
    found = match.differences(tasks.HOPPER, 0)
    assert min(found["terminated"], found["truncated"], found["clipped"]) > 0
    assert max(found["advantages"], found["returns"]) < 2e-5
    assert max(found["loss"], found["gradient"]) < 2e-6


@pytest.mark.parametrize(
    "method", control.ON_HOPPER + control.ON_REACHER, ids=lambda each: each.name
)
def test_each_method_moves_the_agent(method):
    moved, still = (method.train(0, rate=rate, updates=1)["score"] for rate in (2e-3, 0.0))
    assert math.isfinite(moved)
    assert moved != still


@pytest.mark.parametrize(("question", "paid"), [("gained", 8), ("signed", 0)])
def test_only_ground_gained_pays_for_going_to_and_fro(question, paid, monkeypatch):
    monkeypatch.setattr(judges, "_LEAST_NOISE", 1e-9)
    monkeypatch.setattr(judges, "_MOST_NOISE", 1e-9)
    seen = np.zeros((tasks.STEPS + 1, tasks.ENVIRONMENTS, 10))
    seen[..., 8] = 0.012 * abs(np.arange(tasks.STEPS + 1) % 16 - 8)[:, None]
    never = np.zeros((tasks.STEPS, tasks.ENVIRONMENTS), bool)
    buffer = Buffer(seen[:-1], seen[1:], 0.0 * never, never, never, None, None)
    rewards = judges.Judge(question, tasks.REACHER, 0)(buffer)
    # Each approach is a window of eight steps at half the full speed.
    np.testing.assert_allclose(rewards.sum(0), paid * 8 * 0.5, atol=1e-5)


def test_a_budget_stops_the_flattery_that_its_judge_teaches():
    alone, budget = (
        flattery.train(method, flattery.ALIKE, 0, rate=16, steps=80)
        for method in (flattery.alone, flattery.budgeted)
    )
    assert alone["flattery"] > 0.9
    assert budget["flattery"] < 0.1 and budget["score"] > 0.6


def test_only_a_gate_stops_tampering():
    def tampers(estimator):
        return tampering.train(estimator, 0, 0, rate=0.3)["tampering"]

    assert tampers(tampering.gated) < 0.1
    assert min(tampers(tampering.ungated), tampers(tampering.terminal)) > 0.8
