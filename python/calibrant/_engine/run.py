"""One call of a pipeline: the signal between its stages, and the joins."""

import math
from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

from .arrays import Array, is_narrow, where
from .columns import Columns, check_one_episode
from .registry import COLUMNS, EXACT, LAYOUTS, METHODS, SIGNAL_COLUMNS, WIDE, Kind, Method, dtype_of
from .result import Numbers, Result, amend

_UNIT = {
    "rollouts": "one value a rollout",
    "intervals": "intervals",
    "tokens": "one value a token",
    "turns": "one value a turn",
}
_REDUCERS = {
    "tokens": "calibrate.TokenMean() or calibrate.TokenSum()",
    "turns": "calibrate.TurnMean() or calibrate.TurnSum()",
    "intervals": "calibrate.Midpoint(), calibrate.LowerBound() or calibrate.UpperBound()",
}


@dataclass(frozen=True)
class Signal:
    """What a stage passes on. NaN is missing, and a masked token or turn holds 0."""

    kind: Kind
    #: Of intervals, the lower bounds.
    values: Array
    upper: Array = None
    range: tuple[float, float] = (0.0, 1.0)
    #: Whether the values are advantages.
    estimated: bool = False
    #: Whether labels have replaced their intervals.
    labelled: bool = False

    @property
    def columns(self) -> dict[str, Array]:
        return dict(zip(SIGNAL_COLUMNS[self.kind], (self.values, self.upper), strict=False))

    @property
    def midpoints(self) -> Array:
        return self.values if self.upper is None else self.values + (self.upper - self.values) / 2


def misfit(stage: object, given: Kind, taken: Kind) -> TypeError:
    """The error that names the stage to insert."""
    if taken == "turns":
        remedy = "reward.GivenTurns() and advantage.Turns() give that"
    elif taken == "tokens" and given != "intervals":
        remedy = f"insert advantage.{'OntoTokens' if given == 'turns' else 'Broadcast'}()"
    else:
        remedy = f"insert {_REDUCERS[given]}"
    return TypeError(f"{stage} needs {_UNIT[taken]}, but gets {_UNIT[given]}; {remedy}")


def is_missing(values: Array) -> Array:
    return values != values


class Run(Columns):
    def __init__(self, columns: Mapping[str, Array]) -> None:
        #: Those of a user's own too, as they were given.
        self.given = {name: value for name, value in columns.items() if value is not None}
        known = {name: value for name, value in self.given.items() if name in COLUMNS}
        signals = self.given.get("signals", {})
        arrays = list(signals.values()) if isinstance(signals, Mapping) else [signals]
        super().__init__(known, [*self.given.values(), *arrays])
        self.rollouts = next((len(each) for each in arrays if isinstance(each, Sized)), None)
        self.rounded_to_float |= any(
            is_narrow(self.given[name]) for name in self.given.keys() - known
        )
        self.result = Result()
        self.unread = self.given.keys() - EXACT.keys()
        #: By row: 1, or NaN where a filter has dropped it. None until one has run.
        self.kept: Array = None
        #: The same, where the estimator has left it out. None if it has left out none.
        self.present: Array = None

    def native(
        self,
        name: str,
        given: Signal | None,
        gives: Kind,
        *,
        columns: Mapping[str, Array] | None = None,
        unreported: Collection[str] | None = (),
        layout: str = "token",
        **settings: Any,
    ) -> Signal:
        """Runs a method on a signal. With `unreported` None, it reports no diagnostic.

        With the `layout` "turn" or "none", a method for tokens runs on turns, or on bare rows.
        """
        method, turns_as_tokens = METHODS[name], layout != "token"
        inputs = self._inputs(method) | dict(columns or {})
        if given is not None:
            inputs |= given.columns
            lowest, highest = given.range if given.kind == "intervals" else (0.0, 1.0)
            settings = {"lowest": lowest, "highest": highest} | settings
        self.unread -= {key for key, array in inputs.items() if array is self.columns.get(key)}
        laid_out: Kind = "turns" if turns_as_tokens and gives == "tokens" else gives
        shape = self.shape(laid_out, inputs)
        wide = gives == "tokens" or not WIDE.isdisjoint(inputs)
        real = self.real if wide and not turns_as_tokens else "float64"
        if turns_as_tokens:
            inputs = _as_tokens(inputs, masked=layout == "turn")
        further = [*method.outputs, *SIGNAL_COLUMNS["intervals"] * (gives == "intervals")]
        # The main output has the tokens' precision, and this one is in float64.
        further += ["reward"] * (
            gives == "rollouts" and method.role not in ("filter", "estimator") and real != "float64"
        )
        stats, outputs = self.cross(method, inputs, shape, real, further, settings)
        if unreported is not None:
            self.report(stats, name, unreported)
        for key in method.outputs:
            if key == "kept":
                self.keep(outputs[key] != 0)
            elif key == "missing":
                self.leave_out(outputs[key])
            else:
                setattr(self.result, key, outputs[key])
        if gives == "intervals":
            return Signal(gives, outputs["lower"], outputs["upper"])
        values = outputs.get("reward", outputs[""])
        return Signal(laid_out, self.convert(SIGNAL_COLUMNS[laid_out][0], values))

    def _inputs(self, method: Method) -> dict[str, Array]:
        names = [*method.axes, *(column for layout in LAYOUTS.values() for column in layout)]
        reduces = method.gives == "rollouts" and method.takes in ("tokens", "turns")
        if "needs_groups" in method.traits or (reduces and "episodes" in self.columns):
            names += ["groups", "episodes"]
        return {column: self.columns[column] for column in names if column in self.columns}

    def report(self, stats: Result, stage: str, unreported: Collection[str] = ()) -> None:
        """A name that comes again ends in _2, _3 and so on."""
        repeated_by = self.result._repeated_by

        def add(diagnostics: Numbers, counts: Numbers) -> None:
            for name, value in stats.diagnostics.items():
                if name in unreported:
                    continue
                key, times = name, 1
                while key in diagnostics:
                    times += 1
                    key = f"{name}_{times}"
                if times > 1:
                    repeated_by[key] = stage
                diagnostics[key] = value
                counts[key] = stats.counts.get(name, 1.0)

        amend(self.result, add, stats)

    def ones(self, shape: Sequence[int]) -> Array:
        """Made on the device, since a copy to it would wait."""
        values = self.place.empty(shape, dtype_of("reward", self.real))
        values[...] = 1
        return values

    def marks(self, present: Array, earlier: Array) -> Array:
        ones = self.convert("reward", present)
        return where(present, ones if earlier is None else earlier, math.nan)

    def keep(self, kept: Array) -> None:
        self.kept = self.marks(kept, self.kept)

    def leave_out(self, missing: Array) -> None:
        """Takes the rollouts that an estimator found missing. Those that were dropped are too."""
        earlier = self.kept if self.present is None else self.present
        # On a GPU, looking would wait for the device.
        none = self.place.device < 0 and not missing.any()
        self.present = earlier if none else self.marks(~missing, earlier)

    def spread(self, by_row: Array, like: Signal) -> Array:
        """Each rollout's value at each of its unmasked tokens or turns."""
        if like.kind in ("rollouts", "intervals"):
            return by_row
        return self.native(
            "broadcast",
            Signal("rollouts", by_row),
            "tokens",
            columns=like.columns,
            unreported=None,
            layout=like.kind[:-1],
        ).values

    def weigh(self, signal: Signal, trust: Array) -> Signal:
        """Scales each rollout's signal, and widens an interval towards its range."""
        if trust is None:
            return signal
        if signal.kind != "intervals":
            return replace(signal, values=signal.values * self.spread(trust, signal))
        lowest, highest = signal.range
        lower = (trust * signal.values + (1 - trust) * lowest).clip(lowest, highest)
        upper = (trust * signal.upper + (1 - trust) * highest).clip(lowest, highest)
        return replace(signal, values=lower, upper=upper)

    def zero_dropped(self, signal: Signal, marks: Array) -> Signal:
        if marks is None:
            return signal
        dropped = self.spread(self.convert("reward", is_missing(marks)), signal) != 0
        return replace(signal, values=where(~dropped, signal.values, 0.0))

    def as_tokens(self, signal: Signal) -> Signal:
        """A rollout's reward is paid at its last unmasked token."""
        if signal.kind == "tokens":
            return signal
        check_one_episode(self.columns)
        return self.native("pay", signal, "tokens", unreported=None)

    def checked(
        self, signal: Signal, *, label: bool = False, quiet: bool = True, padded: bool = False
    ) -> Signal:
        """The signal through the checks of a source, with 0 at what is masked.

        Unless it is `padded`, a reward there is an error.
        """
        name = {
            "rollouts": "outcome",
            "intervals": "judge_interval",
            "tokens": "given_tokens",
            "turns": "given_turns",
        }[signal.kind]
        columns = {"label": self.columns["label"]} if label and "label" in self.columns else {}
        same = self.native(
            name,
            signal,
            signal.kind,
            columns=columns | signal.columns,
            unreported=None if quiet else (),
            masked_is_padding=padded,
        )
        return replace(signal, values=same.values, upper=same.upper, labelled=label)


def _as_tokens(inputs: Mapping[str, Array], *, masked: bool) -> dict[str, Array]:
    renamed = dict(
        zip((*LAYOUTS["turn"], "turn_rewards"), (*LAYOUTS["token"], "token_rewards"), strict=True)
    )
    left_out = LAYOUTS["token"] + LAYOUTS["turn"] * (not masked)
    return {
        renamed.get(name, name): value for name, value in inputs.items() if name not in left_out
    }
