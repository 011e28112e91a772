"""The stages of a pipeline that the extension runs."""

import functools
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin

from .. import _native
from .alone import call
from .arrays import choice
from .entry import outside_graphs
from .registry import METHODS, SIGNAL_COLUMNS, Kind, Method
from .result import Result
from .run import Run, Signal, misfit
from .settings import check_switches
from .state import Stateful, native_of

_METHOD_OF = {name.title().replace("_", ""): method for name, method in METHODS.items()}
#: What the source in front of a lone stage reports. A pipeline reports these where they belong.
OF_A_SOURCE = ("missing_rewards", "missing_token_rewards")
_OF_INTERVALS = ("missing_intervals", "labelled_rollouts", "interval_width", "coverage")


class Flow(NamedTuple):
    """What is known of the signal between two stages.

    A pipeline takes one through its stages when it is built. It does so again in each call, when
    the results of a user's functions are known too.
    """

    #: "" before there is a source, and "unknown" after a user's function that has not run.
    kind: Kind | Literal["", "unknown"] = ""
    #: Whether the values are known to be advantages.
    estimated: bool = False
    #: What a filter has judged may give way to a new source.
    may_start: bool = True
    #: What has been done to the rewards that a later stage could undo or bias.
    effects: frozenset[str] = frozenset()
    #: The gamma for which they were shaped or scaled.
    discount: float | None = None


class Stage(ABC):
    """A part of a pipeline."""

    _role: str = "calibrator"
    #: The batch's rewards that it gets at the head of a pipeline; "" for a source.
    _takes: Kind | Literal[""] = ""
    #: Whether it goes on working on intervals, so that labels must wait.
    _widens = False

    def _effects(self) -> frozenset[str]:
        """Those of `reward_effects` in C++ that hold."""
        return frozenset()

    def _discount(self) -> float | None:
        """The gamma that it assumes or, if it adds up tokens, applies."""
        return None

    def _adds_up_tokens(self) -> bool:
        """Whether it scans or reduces a row's token rewards."""
        return False

    @abstractmethod
    def _follow(self, flow: Flow) -> Flow:
        """What is known after this stage. Raises TypeError if it cannot follow what came before."""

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


@dataclass(frozen=True)
class NativeStage(Stage):
    """A subclass is named after an entry of the extension, and its fields are that one's settings.

    A `Literal` is an enumeration, and None is NaN. `publish` makes the stage's function.
    """

    _method: ClassVar[Method]
    #: The columns that the function takes by position, if not all those that it needs.
    _leading: ClassVar[Sequence[str]] = ()
    #: The entry that the function runs, if the stage alone would lack its source.
    _runs_alone_as: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        method = cls._method = _METHOD_OF.get(cls.__name__) or cls._method
        cls._role, cls._takes = method.role, method.takes
        cls._widens = method.role == "calibrator" and method.gives == "intervals"

    @outside_graphs
    def __post_init__(self) -> None:
        settings = self._arguments()
        fitted = settings.pop("fitted", None)
        _native.check(self._method.name, settings, fitted)
        check_switches(self)

    def __str__(self) -> str:
        return f"{type(self).__module__.removeprefix('calibrant.')}.{type(self).__name__}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.2 stored the settings under `_given`."""
        vars(self).update(state.get("_given", state))

    def _own_columns(self) -> set[str]:
        return set(self._method.axes)

    def _effects(self) -> frozenset[str]:
        return self._method.traits

    def _discount(self) -> float | None:
        return getattr(self, "gamma", 1.0 if self._adds_up_tokens() else None)

    def _adds_up_tokens(self) -> bool:
        method = self._method
        return method.takes == "tokens" and (
            method.role == "estimator" or method.gives == "rollouts"
        )

    def _arguments(self) -> dict[str, Any]:
        """For `Run.native`. A fit is read at each call, so that `reweigh` takes effect."""
        return self._converted({each.name: getattr(self, each.name) for each in fields(self)})

    @classmethod
    def _converted(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Makes numbers of the settings among them, in place. A fit or weights go in "fitted"."""
        for name, key, convert in _conversions_of(cls):
            if name in arguments:
                arguments[key] = convert(arguments.pop(name))
        return arguments

    @classmethod
    def _alone(cls, arguments: dict[str, Any]) -> Result:
        """What the stage's function does."""
        method = cls._method
        if method.role == "finisher" and method.takes:
            arguments = {SIGNAL_COLUMNS[method.takes][0]: arguments.pop("advantages"), **arguments}
        bounds = ("lower", "upper") if "intervals" in (method.takes, method.gives) else ()
        return call(cls._runs_alone_as or method.name, cls._converted(arguments), bounds)

    def _follow(self, flow: Flow) -> Flow:
        method, given = self._method, flow.kind
        if method.role.endswith("factor"):
            raise TypeError(f"{self} goes inside calibrate.ReliabilityProduct")
        if method.role == "filter":
            return flow
        if method.takes and given and given not in ("unknown", method.takes):
            is_paid = given == "rollouts" and method.takes == "tokens" and method.role != "finisher"
            is_point = "takes_intervals" in method.traits and given in ("rollouts", "intervals")
            if not is_paid and not is_point:
                raise misfit(
                    self, given, "rollouts" if method.takes == "intervals" else method.takes
                )
        estimated = flow.estimated or method.role == "estimator"
        return flow._replace(kind=method.gives or "rollouts", estimated=estimated)

    def _apply(self, run: Run, signal: Signal | None) -> Signal:
        method, arguments = self._method, self._arguments()
        if signal is not None and method.role == "filter":
            return self._filter(run, signal)
        given = run.as_tokens(signal) if signal is not None and method.takes == "tokens" else signal
        gives = method.gives or "rollouts"
        on_intervals = gives == "intervals" or (given is not None and given.kind == "intervals")
        unreported = OF_A_SOURCE * (given is not None) + _OF_INTERVALS * on_intervals
        made = run.native(method.name, given, gives, unreported=unreported, **arguments)

        if self._widens:
            made = replace(made, range=arguments["fitted"].range())
        elif method.role == "source" and "lowest" in arguments:
            made = replace(made, range=(arguments["lowest"], arguments["highest"]))
        elif given is not None:
            made = replace(made, range=given.range)
        return replace(
            made, estimated=method.role == "estimator" or (given is not None and given.estimated)
        )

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


def _listed(weights: Any) -> list[float]:
    if isinstance(weights, Mapping):
        raise TypeError("weights must be a list, in the order of the columns")
    return list(map(float, weights))


@functools.cache
def _conversions_of(stage: type[NativeStage]) -> list[tuple[str, str, Callable[[Any], Any]]]:
    """For each setting that is no plain number: its name, the extension's, and what converts it."""
    found: list[tuple[str, str, Callable[[Any], Any]]] = []
    for name, kind in ((each.name, each.type) for each in fields(stage)):
        if get_origin(kind) is Literal:
            found.append((name, name, functools.partial(choice, name, choices=get_args(kind))))
        elif get_origin(kind) is Sequence:
            found.append((name, "fitted", _listed))
        elif isinstance(kind, type) and issubclass(kind, Stateful):
            found.append((name, "fitted", functools.partial(native_of, name, kind=kind)))
        elif type(None) in get_args(kind):
            found.append((name, name, lambda value: math.nan if value is None else value))
    return found


#: The class for each of the library's functions that runs one stage.
CLASS_OF: dict[Callable[..., Any], type[NativeStage]] = {}


def library_stage(part: object) -> NativeStage | None:
    """The stage that one of the library's functions stands for, with what `partial` has set."""
    settings: Mapping[str, Any] = {}
    if isinstance(part, functools.partial) and not part.args:
        settings, part = part.keywords, part.func
    return CLASS_OF[part](**settings) if inspect.isfunction(part) and part in CLASS_OF else None
