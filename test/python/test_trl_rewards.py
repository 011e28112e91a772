"""Reward functions that fail, that do not apply, or that would count twice."""

import math

import pytest
import tiny
import torch
from tiny import one_generation
from trl import GRPOTrainer

from calibrant import Result, advantage, pipeline, reward
from calibrant.trl import (
    Audit,
    CalibrantTrainer,
    Composed,
    Grpo,
    Method,
    Trac,
)


def giving(values, name):
    """The same in each of the four groups."""

    def function(**_):
        return values * 4

    function.__name__ = name
    return function


TIMEOUT = [giving([1, 1, 1, None], "verifier"), giving([1, 1, 1, 1], "style")]


class Centred(Method):
    def advantages(self, step, **_):
        groups = step.reward.view(-1, step.group_size)
        return Result(advantages=(groups - groups.nanmean(1, keepdim=True)).ravel())


@pytest.mark.by_trl_version
def test_stock_trl_trains_a_timeout_as_a_wrong_answer_and_this_trainer_does_not(tmp_path):
    stock, ours = (
        kind(reward_funcs=TIMEOUT, **tiny.arguments(tmp_path))
        for kind in (GRPOTrainer, CalibrantTrainer)
    )
    assert one_generation(stock)[1]["advantages"][:4].tolist() == pytest.approx(
        [0.5, 0.5, 0.5, -1.5], abs=1e-3
    )
    assert not one_generation(ours)[1]["advantages"].any()
    names = ("reward", "reward_std", "frac_reward_zero_std", "calibrant/rollouts_without_reward")
    assert [ours._metrics["train"][name] for name in names] == [[2], [0], [1], [0.25]]
    start = tiny.weights(ours)
    ours.train()
    assert torch.equal(tiny.weights(ours), start)


@pytest.mark.parametrize(
    "method",
    [
        Grpo,
        Centred,
        lambda: Trac(tiny.model(1), beta=1),
        lambda: pipeline(advantage.Rloo()),
    ],
    ids=["Grpo", "own", "Trac", "pipeline"],
)
def test_nothing_depends_on_the_other_rewards_of_a_rollout_that_failed(tmp_path, method):
    def advantages(other, failure):
        functions = [
            giving([0.5, 0, 0.25, failure], "verifier"),
            giving([0, 0, 0.1, other], "style"),
        ]
        trainer = CalibrantTrainer(
            reward_funcs=functions, method=method(), **tiny.arguments(tmp_path)
        )
        return one_generation(trainer)[1]["advantages"]

    got = advantages(0, None)
    assert torch.equal(got, advantages(0.5, math.nan))
    assert got[::4].any()
    assert not got[3::4].any()


def test_a_function_that_does_not_apply_or_is_only_logged_fails_nothing(tmp_path):
    functions = [giving([None] * 4, "other_task"), giving([3, 1, 1, 3], "style"), TIMEOUT[0]]
    given = tiny.arguments(tmp_path, reward_weights=[1, 1, 0], scale_rewards="none")
    got = one_generation(CalibrantTrainer(reward_funcs=functions, **given))[1]["advantages"]
    assert got.tolist() == [1, -1, -1, 1] * 4


JUDGE = giving([1, 0, 0, 0], "judge")
ADDED = pipeline(reward.Additive(judge_weight=1), advantage.DrGrpo())


@pytest.mark.parametrize(
    ("words", "functions", "more"),
    [
        ("second time in `reward`", [TIMEOUT[1], JUDGE], {"method": ADDED}),
        (
            "second time in `reward`",
            TIMEOUT,
            {"method": Composed(ADDED, columns={"judge": TIMEOUT[1]})},
        ),
        (
            "another function in `columns`",
            [JUDGE],
            {"method": Composed(ADDED, columns={"judge": print})},
        ),
        ("2 reward functions are named judge", [JUDGE, JUDGE], {"method": ADDED}),
        ("2 reward functions are named judge", [JUDGE, JUDGE], {"audit": Audit(verifier="judge")}),
    ],
)
def test_a_function_with_two_readings_is_refused(tmp_path, words, functions, more):
    with pytest.raises(ValueError, match=words):
        CalibrantTrainer(reward_funcs=functions, **more, **tiny.arguments(tmp_path))


def test_two_lambdas_are_summed_and_logged_apart(tmp_path):
    functions = [lambda **_: [1] * 16, lambda **_: [2] * 16]
    trainer = CalibrantTrainer(reward_funcs=functions, **tiny.arguments(tmp_path))
    one_generation(trainer)
    names = ("rewards/<lambda>/mean", "rewards/<lambda>_2/mean", "reward")
    assert [trainer._metrics["train"][name] for name in names] == [[1], [2], [3]]


def test_a_pipeline_may_leave_rewards_unscaled_and_its_log_says_whose_are_missing(tmp_path):
    functions = [giving([3, 1, 1, 3], "style"), giving([0, 0, 0, None], "judge")]
    method = pipeline(reward.Sum(reward.Outcome(), reward.Judged()), advantage.DrGrpo())
    given = tiny.arguments(tmp_path, reward_weights=[1, 0], scale_rewards="none")
    trainer = CalibrantTrainer(reward_funcs=functions, method=method, **given)
    got = one_generation(trainer)[1]["advantages"]
    assert got[:4].tolist() == pytest.approx([4 / 3, -2 / 3, -2 / 3, 0])
    assert trainer._metrics["train"]["calibrant/missing_rewards_2/judged"] == [0.25]
