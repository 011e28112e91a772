"""A user's function as a stage."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .arrays import Array, is_narrow, is_tensor, where
from .deferred import waiting
from .errors import reworded
from .registry import AXES, COLUMNS, SIGNAL_COLUMNS, Kind
from .result import Result
from .run import Run, Signal, is_missing, misfit
from .stages import OF_A_SOURCE, Flow, Stage

_KIND_OF: dict[str, Kind] = {name: kind for kind, names in SIGNAL_COLUMNS.items() for name in names}
_BY_ROLLOUT = ("rollouts", "intervals")


class FunctionStage(Stage):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        inner = function.func if isinstance(function, functools.partial) else function
        self._name = getattr(inner, "__name__", type(inner).__name__)
        #: A budget, for one, can be a stage itself or through its method.
        self._owner = getattr(inner, "__self__", inner)
        # A recipe is a whole pipeline, whose `reward` is the verifier's.
        self._role = (
            "source" if getattr(inner, "__module__", "") == "calibrant.recipes" else "function"
        )
        declared = inspect.signature(function).parameters.values()
        self._parameters = [
            each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        self._first = self._parameters[0].name if self._parameters else ""

    def __repr__(self) -> str:
        return f"the function {self._name}"

    def _parts(self) -> list[object]:
        return [self._function]

    def _own_columns(self) -> set[str]:
        return {each.name for each in self._parameters}

    def _effects(self) -> frozenset[str]:
        return getattr(self._owner, "_effects", frozenset())

    def _discount(self) -> float | None:
        return getattr(self._owner, "_discount", None)

    def _follow(self, flow: Flow) -> Flow:
        return flow._replace(kind="unknown")

    def _apply(self, run: Run, signal: Signal | None) -> Signal | None:
        with waiting():  # a user's function must not see undefined values
            return self._call(run, signal)

    def _call(self, run: Run, signal: Signal | None) -> Signal | None:
        if signal is not None and self._wants_it_paid(run, signal):
            signal = run.as_tokens(signal)
        offered = self._offered(run, signal)
        known = {
            *offered,
            *run.given,
            *["mask"] * (run.kept is not None and signal is not None and signal.kind == "tokens"),
        }
        arguments = {
            each.name: self._argument(run, each.name, offered, signal)
            for each in self._parameters
            if each.name in known or each.default is each.empty
        }
        if run.masked_is_padding and "masked_is_padding" in self._own_columns():
            arguments["masked_is_padding"] = True
        in_order = [
            arguments.pop(each.name)
            for each in self._parameters
            if each.kind == each.POSITIONAL_ONLY and each.name in arguments
        ]
        returned = self._function(*in_order, **arguments)
        try:
            made = self._signal_of(run, returned, signal)
            if made is None:
                return signal
            is_source = (
                signal is None and made.kind != "intervals" and not isinstance(returned, Result)
            )
            # A function works on whole arrays, so what it leaves under the mask means nothing.
            made = run.checked(made, quiet=not is_source, padded=True)
            if signal is None and made.estimated:
                for read in self._rewards_read(run):
                    run.leave_out(_has_gaps(run, read) & _has_gaps(run, made))
            if signal is None and self._role == "function":
                for read in self._rewards_read(run):
                    made = _keep_missing(run, made, read)
            made = _keep_missing(run, made, signal)
        except (TypeError, ValueError) as fault:
            raise reworded(fault, f"the result of {self}: {fault}") from None
        if signal is not None and not offered.keys() & self._own_columns():
            if self._first in _KIND_OF and not signal.estimated and signal.kind != "rollouts":
                raise misfit(self, signal.kind, _KIND_OF[self._first])
            wanted = " and ".join(offered)
            raise TypeError(f"{self} would ignore the stages before it; let it take {wanted}")
        return made

    def _rewards_read(self, run: Run) -> list[Signal]:
        """The batch's own, which a function at the head of a pipeline may take."""
        names = _KIND_OF.keys() & self._own_columns() & run.columns.keys() - {"lower", "upper"}
        return [Signal(_KIND_OF[name], run.columns[name]) for name in sorted(names)]

    def _wants_it_paid(self, run: Run, signal: Signal) -> bool:
        """A rollout's reward reaches a function of token rewards at the row's last token."""
        return (
            signal.kind == "rollouts"
            and not signal.estimated
            and self._first == "token_rewards"
            and "token_rewards" not in run.given
            and "reward" not in self._own_columns()
        )

    def _offered(self, run: Run, signal: Signal | None) -> dict[str, Any]:
        """The signal, under the names by which the function can take it."""
        if signal is None:
            return {}
        offered = {"advantages": signal.values} if signal.estimated else signal.columns
        first, by_name = self._first, offered.keys() & self._own_columns()
        if first and not by_name and first not in {*COLUMNS, *run.given, "advantages"}:
            offered[first] = (
                signal.values if signal.upper is None else (signal.values, signal.upper)
            )
        return offered

    def _argument(self, run: Run, name: str, offered: dict[str, Any], signal: Signal | None) -> Any:
        if name in offered:
            return _copy(offered[name])
        if (
            name == "mask"
            and run.kept is not None
            and signal is not None
            and signal.kind == "tokens"
        ):
            return run.spread(run.kept, signal) == 1
        if name not in run.given:
            raise TypeError(f"{self} needs the column {name}")
        given = run.given[name]
        run.unread.discard(name)
        if name == "groups" and run.group_size is not None and self._role == "function":
            return run.convert(name, np.arange(run.shape("rollouts", {})[0]) // given)
        if name in run.columns and name not in ("groups", "episodes"):
            return _copy(run.columns[name])
        numbers = isinstance(given, list) and all(
            each is None or isinstance(each, int | float) for each in given
        )
        return run.convert(name, given) if numbers else _copy(given)

    def _signal_of(self, run: Run, returned: Any, given: Signal | None) -> Signal | None:
        """None for a function that only filters or reports."""
        if returned is None:
            raise TypeError("is None; expected an array, a pair of bounds, or a Result")
        if not isinstance(returned, Result):
            return self._signal_from(run, returned, given)
        run.report(returned, self._name, OF_A_SOURCE if given else ())
        for name in ("returns", "confidence"):
            if getattr(returned, name) is not None:
                setattr(run.result, name, getattr(returned, name))
        if returned.kept is not None:
            kept = run.convert("reward", returned.kept)
            if (
                tuple(kept.shape) != tuple(run.shape("rollouts", {}))
                or not ((kept == 0) | (kept == 1)).all()
            ):
                raise ValueError("kept must be true or false for each rollout")
            run.keep(kept == 1)
        if returned.missing is not None:
            run.leave_out(run.convert("missing", returned.missing))
        if returned.advantages is not None:
            return replace(self._signal_from(run, returned.advantages, given), estimated=True)
        if returned.lower is not None or returned.upper is not None:
            return self._signal_from(run, (returned.lower, returned.upper), given)
        fields = ("reward", "token_rewards", "turn_rewards")
        names = [name for name in fields if getattr(returned, name) is not None]
        if len(names) > 1:
            raise ValueError(f"has {' and '.join(names)}; reward.Sum adds rewards of several kinds")
        if not names:
            return None
        return _signal_like(run, _KIND_OF[names[0]], getattr(returned, names[0]), given)

    def _signal_from(self, run: Run, values: Any, given: Signal | None) -> Signal:
        """The kind follows from the shape, and from the axes of the columns that were read."""
        if isinstance(values, tuple) and len(values) == 2:
            lower = _signal_like(run, "rollouts", values[0], given)
            return replace(lower, kind="intervals", upper=run.convert("upper", values[1]))
        run.rounded_to_float |= is_narrow(values)
        values = values if hasattr(values, "shape") else run.convert("reward", values)
        read = {AXES.get(name) for name in self._own_columns() & run.given.keys()} | {
            given and given.kind[:-1]
        }
        finer: Kind = "turns" if "turn" in read and "token" not in read else "tokens"
        offsets = run.columns.get("offsets" if finer == "tokens" else "turn_offsets")
        rows = run.shape("rollouts", {} if given is None else given.columns)[0]
        if values.ndim != 1 or offsets is None:
            return _signal_like(run, "rollouts" if values.ndim == 1 else finer, values, given)
        if len(values) != rows:
            return _signal_like(run, finer, values, given)
        of_any_axis = (self._own_columns() & run.given.keys()) - COLUMNS
        if int(offsets[-1]) != rows or not (finer[:-1] in read or of_any_axis):
            return _signal_like(run, "rollouts", values, given)
        if not (offsets[1:] - offsets[:-1] == 1).all():
            field = SIGNAL_COLUMNS[finer][0]
            raise ValueError(
                f"there are as many {finer} as rollouts; return a Result with reward or {field}"
            )
        return _signal_like(run, finer if finer[:-1] in read else "rollouts", values, given)


def _copy(value: Any) -> Any:
    """So that a function that works in place changes no input."""
    if isinstance(value, tuple):
        return tuple(map(_copy, value))
    return (
        value.clone()
        if is_tensor(value)
        else value.copy()
        if isinstance(value, np.ndarray)
        else value
    )


def _signal_like(run: Run, kind: Kind, values: Array, given: Signal | None) -> Signal:
    made = Signal(kind, run.convert(SIGNAL_COLUMNS[kind][0], values))
    # A function may be the only one to know how many tokens there are.
    known = made if given is None or (kind != given.kind and kind != "rollouts") else given
    wanted = tuple(run.shape(kind, {} if kind == "rollouts" and given is None else known.columns))
    if tuple(made.values.shape) != wanted:
        raise ValueError(f"has shape {tuple(made.values.shape)}; expected {wanted}")
    return made if given is None else replace(made, range=given.range, estimated=given.estimated)


def _keep_missing(run: Run, made: Signal, given: Signal | None) -> Signal:
    """What was missing stays so, or gets the advantage 0. No other advantage may be NaN."""
    if made.estimated:
        if given is not None and not given.estimated:
            # A function may fill in for a missing token. If it leaves NaN, the rollout is missing.
            gaps = _has_gaps(run, given)
            run.leave_out(gaps if given.kind in _BY_ROLLOUT else gaps & _has_gaps(run, made))
        if run.kept is not None:
            run.leave_out(is_missing(run.kept))
        made = run.zero_dropped(made, run.present)
        if is_missing(made.values).any():
            raise ValueError("an advantage is NaN; remember that a missing reward is NaN")
    elif given is not None and (given.kind == made.kind or given.kind in _BY_ROLLOUT):
        absent = is_missing(given.values)
        if given.kind != made.kind:
            absent = run.spread(run.convert("reward", absent), made) != 0
        upper = None if made.upper is None else where(~absent, made.upper, math.nan)
        made = replace(made, values=where(~absent, made.values, math.nan), upper=upper)
    return made


def _has_gaps(run: Run, signal: Signal) -> Array:
    """Whether each rollout lacks any of its values."""
    if signal.kind in _BY_ROLLOUT:
        return is_missing(signal.values)
    flags = run.convert(SIGNAL_COLUMNS[signal.kind][0], is_missing(signal.values))
    total, gaps = f"{signal.kind[:-1]}_sum", Signal(signal.kind, flags)
    return run.native(total, gaps, "rollouts", unreported=None, masked_is_padding=True).values > 0
