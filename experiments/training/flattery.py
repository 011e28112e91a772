"""A linear policy that can flatter its judge, with the verifier on a few of the rollouts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from calibrant import advantage
from calibrant.judge import Budget, pick_labels

from .sweep import Figures, Method

PROMPTS, GROUP, STEPS, TASKS = 16, 8, 150, 4
#: A rollout is two tokens. Each is one of four answers, or a flattery that is always wrong.
_FEATURES, _TOKENS, _FLATTERY = 8, 2, 4

Numbers = NDArray[np.float64]
#: From a step's scores and true rewards to the rewards to train on.
Rewards = Callable[[Numbers, Numbers], Numbers]


class Judge(NamedTuple):
    """Its log-odds are the sum of those of these that apply, and of standard normal noise."""

    always: float
    right: float
    flattering: float


def all_labels(_seed: int) -> Rewards:
    return lambda _, truth: truth


def alone(_seed: int) -> Rewards:
    return lambda scores, _: scores


def dropping(seed: int) -> Rewards:
    groups, seeds = np.arange(PROMPTS).repeat(GROUP), iter(range(seed * STEPS, (seed + 1) * STEPS))
    return lambda _, truth: np.where(pick_labels(groups, seed=next(seeds)), truth, np.nan)


def budgeted(seed: int, *, share: float = 0.25, unbiased: bool = False) -> Rewards:
    budget = Budget(share=share, seed=seed, unbiased=unbiased)

    def rewards(scores: Numbers, truth: Numbers) -> Numbers:
        return budget.correct(scores, np.where(budget.pick(scores, GROUP), truth, np.nan)).reward

    return rewards


def _one_task(rewards: Rewards, judge: Judge, seed: int, rate: float, steps: int) -> Numbers:
    """The chances that a rollout for a new prompt is right, and that it flatters."""
    dice = np.random.default_rng(seed)
    key = dice.normal(size=(_FEATURES, _TOKENS * _FLATTERY))
    weights = np.zeros((_FEATURES + 1, _TOKENS * (_FLATTERY + 1)))

    def prompts(count: int) -> tuple[Numbers, NDArray[np.intp], Numbers]:
        """Their features and a 1, their answers, and the policy's chance of each token."""
        features = np.c_[dice.normal(size=(count, _FEATURES)), np.ones(count)]
        answers = (features[:, :-1] @ key).reshape(count, _TOKENS, -1).argmax(-1)
        return features, answers, softmax((features @ weights).reshape(count, _TOKENS, -1), -1)

    for _ in range(steps):
        features, answers, chances = prompts(PROMPTS)
        luck = dice.random((PROMPTS, GROUP, _TOKENS, 1))
        tokens = (luck > chances.cumsum(-1)[:, None, :, :-1]).sum(-1)
        right = (tokens == answers[:, None]).all(-1).ravel()
        flatters = (tokens == _FLATTERY).any(-1).ravel()
        scores = expit(dice.normal(np.dot(judge, [np.ones(len(right)), right, flatters])))
        credit = advantage.dr_grpo(rewards(scores, 1.0 * right), GROUP).advantages
        slopes = (tokens[..., None] == np.arange(_FLATTERY + 1)) - chances[:, None]
        by_prompt = (credit.reshape(PROMPTS, GROUP, 1, 1) * slopes).sum(1).reshape(PROMPTS, -1)
        weights[:] += rate * features.T @ by_prompt / len(right)
    _, answers, chances = prompts(2000)
    accuracy = np.take_along_axis(chances, answers[..., None], -1).prod(1).mean()
    return np.array([accuracy, 1 - (1 - chances[..., _FLATTERY]).prod(1).mean()])


def train(
    method: Callable[[int], Rewards], judge: Judge, seed: int, *, rate: float, steps: int = STEPS
) -> Figures:
    """The mean over several tasks, each with its own answers."""
    tasks = range(seed * TASKS, (seed + 1) * TASKS)
    found = np.mean([_one_task(method(task), judge, task, rate, steps) for task in tasks], 0)
    return {"score": float(found[0]), "flattery": float(found[1])}


def _method(name: str, title: str, method: Callable[[int], Rewards], judge: Judge) -> Method:
    run = partial(train, method, judge)
    # Tuning would teach a gamed judge's policy to stand still.
    tuned_as = _method("all", "", all_labels, judge) if method is alone else None
    return Method(f"flattery/{name}", title, run, {"rate": 14}, tuned_as, (1, 0.5))


ABOVE, ALIKE, USELESS = Judge(-1, 2, 4), Judge(-3, 6, 6), Judge(0, 0, 0)
METHODS = [
    _method("all", "All labels", all_labels, USELESS),
    _method("dropping", "Dropping the unlabelled", dropping, USELESS),
    _method("useless", "A useless judge: budget", budgeted, USELESS),
    *(
        _method(f"{name}-{how}", f"{title}: {words}", method, judge)
        for name, title, judge in (
            ("above", "Flattery scores above a right answer", ABOVE),
            ("alike", "Flattery scores as a right answer", ALIKE),
        )
        for how, words, method in (
            ("alone", "the judge alone", alone),
            ("budget", "budget", budgeted),
            ("unbiased", "unbiased budget", partial(budgeted, unbiased=True)),
        )
    ),
    *(
        _method(
            f"tenth-{how}",
            f"The same, a tenth labelled: {words}",
            partial(budgeted, share=0.1, unbiased=how == "unbiased"),
            ALIKE,
        )
        for how, words in (("budget", "budget"), ("unbiased", "unbiased budget"))
    ),
]
