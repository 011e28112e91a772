"""A user's function as a stage."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ._arrays import Array
from ._call import Result
from ._registry import COLUMNS, SIGNAL_COLUMNS, Kind
from ._run import Run, Signal, is_missing, misfit, where
from ._stages import Stage

_KIND_OF: dict[str, Kind] = {name: kind for kind, names in SIGNAL_COLUMNS.items() for name in names}


class FunctionStage(Stage):
    _role = "function"

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        declared = inspect.signature(function).parameters.values()
        self._parameters = [
            each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]

    def __repr__(self) -> str:
        return f"the function {getattr(self._function, '__name__', self._function)}"

    def _own_columns(self) -> set[str]:
        return {each.name for each in self._parameters}

    def _apply(self, run: Run, signal: Signal | None) -> Signal:
        arguments = self._arguments(run, signal)
        in_order = [
            arguments.pop(each.name)
            for each in self._parameters
            if each.kind == each.POSITIONAL_ONLY and each.name in arguments
        ]
        returned = self._function(*in_order, **arguments)
        try:
            made = self._signal_of(run, returned, signal)
            if made.estimated and not (signal is not None and signal.estimated):
                made = replace(made, values=where(~is_missing(made.values), made.values, 0.0))
            return run.checked(
                made,
                report=signal is None
                and made.kind != "intervals"
                and not isinstance(returned, Result),
            )
        except (TypeError, ValueError) as fault:
            raise type(fault)(f"the result of {self}: {fault}") from None

    def _arguments(self, run: Run, signal: Signal | None) -> dict[str, Array]:
        own: dict[str, Array] = {}
        if signal is not None:
            own = {"advantages": signal.values} if signal.estimated else signal.columns
            first = self._parameters[0].name if self._parameters else ""
            if first and not {first} & {*COLUMNS, *run.given, "advantages"}:
                own[first] = (
                    (signal.values, signal.upper) if signal.kind == "intervals" else signal.values
                )
            if not own.keys() & self._own_columns():
                if not signal.estimated and first in _KIND_OF and signal.kind != "rollouts":
                    raise misfit(self, signal.kind, _KIND_OF[first])
                wanted = " and ".join(own)
                raise TypeError(f"{self} would ignore the stages before it; let it take {wanted}")
        lists = {
            name: run.given[name]
            for name in self._own_columns() & run.given.keys() - COLUMNS
            if isinstance(run.given[name], list)
        }
        known = run.given | {name: _as_array(run, name, value) for name, value in lists.items()}
        known |= run.columns | own
        known |= {name: run.given[name] for name in ("groups", "episodes") if name in run.given}
        for each in self._parameters:
            if each.name not in known and each.default is each.empty:
                raise TypeError(f"{self} needs the column {each.name}")
        return {each.name: known[each.name] for each in self._parameters if each.name in known}

    def _signal_of(self, run: Run, returned: Any, given: Signal | None) -> Signal:
        if returned is None:
            raise TypeError("is None; expected an array, a pair of bounds, or a Result")
        if not isinstance(returned, Result):
            return _signal_from(run, returned, given)
        run.report(returned, ("missing_rewards", "missing_token_rewards") if given else ())
        for name in ("returns", "confidence"):
            if getattr(returned, name) is not None:
                setattr(run.result, name, getattr(returned, name))
        if returned.kept is not None:
            kept = run.convert("mask", returned.kept)
            if tuple(kept.shape) != tuple(run.shape("rollouts", {})):
                raise ValueError(f"kept has shape {tuple(kept.shape)}; expected one flag a rollout")
            run.keep(kept)
        if returned.advantages is not None:
            return replace(_signal_from(run, returned.advantages, given), estimated=True)
        if returned.lower is not None or returned.upper is not None:
            return _signal_from(run, (returned.lower, returned.upper), given)
        for name in ("reward", "token_rewards", "turn_rewards"):
            if getattr(returned, name) is not None:
                return _like(
                    given, Signal(_KIND_OF[name], run.convert(name, getattr(returned, name)))
                )
        if given is None:
            raise TypeError("holds no reward and no advantages")
        return given


def _as_array(run: Run, name: str, values: list[Any]) -> Any:
    """A user's own list of numbers becomes an array. One of texts, say, stays as it is."""
    if all(value is None or isinstance(value, int | float) for value in values):
        return run.convert(name, values)
    return values


def _like(given: Signal | None, made: Signal) -> Signal:
    return made if given is None else replace(made, range=given.range, estimated=given.estimated)


def _signal_from(run: Run, values: Any, given: Signal | None) -> Signal:
    """The kind follows from the shape. Where two fit, it stays as it was."""
    if isinstance(values, tuple) and len(values) == 2:
        return _like(
            given,
            Signal("intervals", run.convert("lower", values[0]), run.convert("upper", values[1])),
        )
    values = run.convert("reward", values) if not hasattr(values, "shape") else values
    kind: Kind = "tokens"
    if given is not None and given.kind != "intervals" and values.shape == given.values.shape:
        kind = given.kind
    elif tuple(values.shape) == tuple(run.shape("rollouts", {})) or (
        values.ndim == 1 and "offsets" not in run.columns
    ):
        kind = "rollouts"
    made = Signal(kind, run.convert(SIGNAL_COLUMNS[kind][0], values))
    wanted = tuple(
        run.shape(kind, {} if given is None else given.columns)
        if kind == "rollouts"
        else run.shape(kind, made.columns if given is None or given.kind != kind else given.columns)
    )
    if tuple(values.shape) != wanted:
        raise ValueError(f"has shape {tuple(values.shape)}; expected {wanted}")
    return _like(given, made)
