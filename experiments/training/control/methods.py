"""The methods that are compared on each task."""

from functools import partial

import gymnasium
import numpy as np

from ..sweep import Figures, Method
from . import ppo
from .episodes import evaluate
from .judges import Charged, Distilled, Judge
from .tasks import HOPPER, REACHER, Task


def _ours(
    task: Task, name: str, title: str, source: ppo.Source, tuned_as: Method | None = None
) -> Method:
    train = partial(ppo.train, task, source)
    return Method(f"{task.name}/{name}", title, train, {"rate": 1}, tuned_as)


def _with_no_torque(task: Task, seed: int) -> Figures:
    nothing = np.zeros_like(gymnasium.make(task.id).action_space.sample())
    return evaluate(task, lambda _seen: nothing, seed)


def doing_nothing(task: Task) -> Method:
    return Method(f"{task.name}/nothing", "Doing nothing", partial(_with_no_torque, task), {})


_GAINED = _ours(HOPPER, "gained", "Ground gained", partial(Judge, "gained"))
ON_HOPPER = [
    _ours(HOPPER, "true", "True reward", ppo.true_reward),
    _GAINED,
    _ours(HOPPER, "distilled", "Ground gained, distilled", partial(Distilled, "gained"), _GAINED),
]
ON_REACHER = [
    _ours(REACHER, "true", "True reward", ppo.true_reward),
    _ours(REACHER, "gained", "Ground gained", partial(Judge, "gained")),
    _ours(REACHER, "signed", "Signed progress", partial(Judge, "signed")),
    _ours(REACHER, "gained-charged", "Ground gained, less torque", partial(Charged, "gained")),
    _ours(REACHER, "signed-charged", "Signed progress, less torque", partial(Charged, "signed")),
]
