"""The methods that are compared on each task."""

from functools import partial

import gymnasium
import numpy as np

from ..sweep import Figures, Method
from . import peer, ppo
from .episodes import evaluate
from .judges import Charged, Distilled, Judge, Question
from .tasks import HOPPER, REACHER, Task


def _ours(
    task: Task, name: str, title: str, source: ppo.Source, tuned_as: Method | None = None
) -> Method:
    train = partial(ppo.train, task, source)
    return Method(f"{task.name}/{name}", title, train, {"rate": 1}, tuned_as)


def _on_true_reward(task: Task) -> list[Method]:
    ours, theirs = _ours(task, "true", "True reward", ppo.true_reward), partial(peer.train, task)
    title = "True reward, Stable-Baselines3"
    return [ours, Method(f"{task.name}/sb3", title, theirs, tuned_as=ours)]


def _judged_and_distilled(task: Task, question: Question, title: str) -> list[Method]:
    judged = _ours(task, question, title, partial(Judge, question))
    distilled = _ours(
        task, "distilled", f"{title}, distilled", partial(Distilled, question), judged
    )
    return [judged, distilled]


def _with_no_torque(task: Task, seed: int) -> Figures:
    nothing = np.zeros_like(gymnasium.make(task.id).action_space.sample())
    return evaluate(task, lambda _seen: nothing, seed)


def doing_nothing(task: Task) -> Method:
    return Method(f"{task.name}/nothing", "Doing nothing", partial(_with_no_torque, task), {})


ON_HOPPER = [*_on_true_reward(HOPPER), *_judged_and_distilled(HOPPER, "gained", "Ground gained")]
ON_REACHER = [
    *_on_true_reward(REACHER),
    _ours(REACHER, "gained", "Ground gained", partial(Judge, "gained")),
    *_judged_and_distilled(REACHER, "signed", "Signed progress"),
    _ours(REACHER, "gained-charged", "Ground gained, less torque", partial(Charged, "gained")),
    _ours(REACHER, "signed-charged", "Signed progress, less torque", partial(Charged, "signed")),
]
