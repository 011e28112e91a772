"""The stages of a pipeline that the extension runs."""

import functools
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

from .arrays import choice, where
from .registry import Kind, Method
from .result import UNDER_MASK
from .run import Run, Signal, is_missing, misfit
from .state import Stateful, native_of

#: The settings that are fits, which `fit` fills in.
FITTED: dict[str, type[Stateful]] = {}
#: What the source in front of a lone stage reports. A pipeline reports these where they belong.
OF_A_SOURCE = ("missing_rewards", "missing_token_rewards", *UNDER_MASK)
_OF_INTERVALS = ("missing_intervals", "labelled_rollouts", "interval_width", "coverage")


class Stage(ABC):
    """A part of a pipeline."""

    _role: str = "calibrator"
    #: The batch's rewards that it gets at the head of a pipeline; "" for a source.
    _takes: Kind | Literal[""] = ""
    #: Whether it goes on working on intervals, so that labels must wait.
    _widens = False

    @abstractmethod
    def _apply(self, run: Run, signal: Signal | None) -> Signal | None:
        """Both are None before there is a source."""

    def _absorb(self, earlier: "Stage") -> "Stage | None":
        """This stage with the one before it taken in, if it takes such a one."""
        return None

    def _parts(self) -> list[object]:
        """What `pipeline` makes this stage of."""
        return [self]

    def _own_columns(self) -> set[str]:
        """The names of those that it may read, beside the signal."""
        return set()


class NativeStage(Stage):
    """`_publish` makes a subclass for each entry of the extension."""

    _method: ClassVar[Method]
    _parameters: ClassVar[inspect.Signature]

    def __init__(self, *given: Any, **named: Any) -> None:
        try:
            self._given = dict(self._parameters.bind(*given, **named).arguments)
        except TypeError as fault:
            raise TypeError(f"{type(self).__name__}: {fault}") from None
        self._arguments()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._given.items())
        return f"{self._method.module}.{type(self).__name__}({settings})"

    def _own_columns(self) -> set[str]:
        return {name for name, _, _ in self._method.columns}

    def _arguments(self) -> dict[str, Any]:
        """For `Run.native`. A fit is read at each call, so that `reweigh` takes effect."""
        arguments: dict[str, Any] = {}
        for name, parameter in self._parameters.parameters.items():
            value = self._given.get(name, parameter.default)
            if isinstance(parameter.default, tuple):
                arguments[name] = (
                    choice(name, value, parameter.default) if name in self._given else 0
                )
            elif name in FITTED:
                arguments["fitted"] = native_of(name, value, FITTED[name])
            elif name == "weights":
                arguments["fitted"] = list(map(float, value))
            else:
                arguments[name] = math.nan if value is parameter.default is None else value
        return arguments

    def _apply(self, run: Run, signal: Signal | None) -> Signal:
        method, arguments = self._method, self._arguments()
        if method.role.endswith("factor"):
            raise TypeError(f"{self} goes inside calibrate.ReliabilityProduct")
        if signal is not None and method.role == "filter":
            return self._filter(run, signal)
        given = None if signal is None else self._joined(run, signal)
        gives = method.gives or "rollouts"
        on_intervals = gives == "intervals" or (given is not None and given.kind == "intervals")
        unreported = OF_A_SOURCE * (given is not None) + _OF_INTERVALS * on_intervals
        made = run.native(method.name, given, gives, unreported=unreported, **arguments)

        if "calibration" in self._given:
            made = replace(made, range=arguments["fitted"].range())
        elif method.role == "source" and "lowest" in arguments:
            made = replace(made, range=(arguments["lowest"], arguments["highest"]))
        elif given is not None:
            made = replace(made, range=given.range)
        if method.role == "estimator" and gives == "tokens":
            made = self._without_absent_rows(run, made)
        return replace(
            made, estimated=method.role == "estimator" or (given is not None and given.estimated)
        )

    def _joined(self, run: Run, signal: Signal) -> Signal:
        method = self._method
        taken = method.takes or "rollouts"
        if signal.kind == taken or (signal.kind == "intervals" and method.also_takes_intervals):
            return signal
        if signal.kind == "rollouts" and taken == "intervals":
            return signal
        if signal.kind == "rollouts" and taken == "tokens" and method.role != "finisher":
            return run.as_tokens(signal)
        raise misfit(self, signal.kind, "rollouts" if taken == "intervals" else taken)

    def _filter(self, run: Run, signal: Signal) -> Signal:
        judged = Signal("rollouts", signal.midpoints) if signal.kind == "intervals" else signal
        turns = signal.kind == "turns"
        run.native(
            self._method.name,
            judged,
            "tokens" if turns else judged.kind,
            unreported=OF_A_SOURCE,
            layout="turn" if turns else "token",
            **self._arguments(),
        )
        return signal

    def _without_absent_rows(self, run: Run, advantages: Signal) -> Signal:
        """A row that was dropped, or has no reward, gets 0, and its values as returns."""
        for marks in (run.kept, run.paid):
            if marks is not None and "returns" in self._method.outputs:
                absent = run.spread(run.convert("reward", is_missing(marks)), advantages) != 0
                run.result.returns = where(absent, run.columns["values"], run.result.returns)
        return run.zero_dropped(advantages, run.paid)


#: The class for each of the library's functions that runs one stage.
CLASS_OF: dict[Callable[..., Any], type[NativeStage]] = {}


def library_stage(part: object) -> NativeStage | None:
    """The stage that one of the library's functions stands for, with what `partial` has set."""
    settings: Mapping[str, Any] = {}
    if isinstance(part, functools.partial) and not part.args:
        settings, part = part.keywords, part.func
    return CLASS_OF[part](**settings) if inspect.isfunction(part) and part in CLASS_OF else None
