"""Tries a pipeline on a made-up batch, so that it fails before any rollout has been paid for."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from .._engine.errors import DataError, reworded
from .._engine.function_stage import FunctionStage
from .._engine.pipeline import Pipeline
from .._engine.ranks import alone
from .._engine.registry import AXES, EXACT, SIGNAL_COLUMNS
from .._engine.stages import NativeStage, Stage
from .._engine.state import Stateful

#: Earlier stages or the trainer may give these to a user's function.
_AT_HAND = {*EXACT, "advantages", *(name for names in SIGNAL_COLUMNS.values() for name in names)}
_TOKENS = 3
_WHENCE = "a column comes from the function, or the dataset's column, of the same name"


def _within(part: object) -> Iterator[Pipeline | Stage]:
    """A pipeline, and its stages and their own pipelines at any depth."""
    if isinstance(part, Pipeline | Stage):
        yield part
        part = list(vars(part).values())
    for each in part if isinstance(part, list) else ():
        yield from _within(each)


def leaves(pipeline: Pipeline) -> list[Stage]:
    """The stages that hold no others."""
    return [each for each in _within(pipeline) if isinstance(each, NativeStage | FunctionStage)]


def reads_reward(pipeline: Pipeline) -> bool:
    """By its name, or for want of a source."""
    inner = (each for each in _within(pipeline) if isinstance(each, Pipeline))
    return "reward" in pipeline._own_columns() or any(each._first for each in inner)


def learners(pipeline: Pipeline) -> list[Stateful]:
    """The stages that learn as they go, such as a budget."""
    parts = (part for stage in leaves(pipeline) for part in stage._parts())
    return [part for part in parts if isinstance(part, Stateful)]


def _needed(stage: Stage, *, is_first: bool) -> list[str]:
    if isinstance(stage, NativeStage):
        return stage._method.needed
    assert isinstance(stage, FunctionStage)
    # After another stage, the first parameter may stand for the signal, under any name.
    parameters = stage._parameters[0 if is_first else 1 :]
    return [each.name for each in parameters if each.default is each.empty]


def _made_up(name: str, right: Any) -> Any:
    if name in ("turn_begin", "turn_end"):  # each token is a turn
        return np.tile(np.arange(_TOKENS) + (name == "turn_end"), (len(right), 1))
    values = right + 1 if name == "length" else -right - 1 if "logprobs" in name else right
    return values if AXES[name] == "rollout" else np.tile(values[:, None], _TOKENS)


def rehearsed(pipeline: Pipeline, offered: Collection[str], size: int) -> None:
    """Raises what the pipeline would on groups of this size, with only these columns.

    A user's function is never run on a made-up batch, since it may learn or call a server.
    """
    stages = leaves(pipeline)
    for stage in stages:
        for name in sorted(
            set(_needed(stage, is_first=stage is stages[0])) - {*offered, *_AT_HAND}
        ):
            raise TypeError(f"{stage} needs the column {name}; {_WHENCE}")
    if "reward" in offered and not reads_reward(pipeline):
        raise TypeError(
            "no stage reads `reward`, so the reward functions' sum would be lost; add "
            "reward.Outcome() with reward.Sum, or leave those functions out of it"
        )
    if any(isinstance(stage, FunctionStage) for stage in stages):
        return
    if not pipeline._end.estimated:
        raise TypeError("the method gives no advantages; a pipeline needs an estimator")
    axes = ("rollout", "token", "reference token", "turn")
    if any(AXES.get(name) not in axes for name in offered):
        return
    right = np.arange(2.0 * size) % 2
    columns = {name: _made_up(name, right) for name in offered}
    with alone(), suppress(DataError):  # a stage may want other values than these
        try:
            pipeline(groups=size, mask=np.ones((len(right), _TOKENS)), **columns)
        except TypeError as fault:
            raise reworded(fault, f"{fault} (it is given {', '.join(sorted(offered))})") from None
