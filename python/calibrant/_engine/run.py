"""One call of a pipeline: its batch, the signal between its stages, and the joins."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .arrays import Array, place_of, precision_of, where
from .call import prepare_groups, run, token_shape
from .episodes import zeros_like
from .registry import AXES, COLUMNS, LAYOUTS, METHODS, SIGNAL_COLUMNS, WIDE, Kind, dtype_of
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


class Run:
    def __init__(self, columns: Mapping[str, Array]) -> None:
        self.given = {name: value for name, value in columns.items() if value is not None}
        known = {name: value for name, value in self.given.items() if name in COLUMNS}
        self.settings: dict[str, Any] = {}
        if "groups" in known:
            prepare_groups(known, self.settings)
        self.place = place_of(self.given.values())
        wide = [value for name, value in known.items() if AXES.get(name) in WIDE]
        self.real = precision_of(wide, "") or precision_of(
            self.given.values(), self.place.default_real
        )
        self.columns = {name: self.convert(name, value) for name, value in known.items()}
        self.result = Result()
        self.unread = {name for name in self.given if dtype_of(name, "") not in ("bool", "int64")}
        #: By row: 1, or NaN where a filter has dropped it, or the reward to pay is missing.
        self.kept: Array = None
        self.paid: Array = None

    def convert(self, name: str, value: Array, real: str = "") -> Array:
        array = self.place.convert(name, value, dtype_of(name, real or self.real))
        if array.ndim == 0:
            raise ValueError(f"{name} is one number; expected an array")
        return array

    def shape(self, kind: Kind, more: Mapping[str, Array]) -> Sequence[int]:
        """Of a signal, as the batch and `more` columns show it."""
        columns = {**self.columns, **more}
        if kind in ("tokens", "turns"):
            axis = kind[:-1]
            for name in (*more, *self.columns):
                if AXES.get(name) == axis:
                    return columns[name].shape
            return token_shape(*(columns.get(name) for name in LAYOUTS[axis]))
        for _, offsets in LAYOUTS.values():
            if offsets in columns:
                return (max(len(columns[offsets]) - 1, 0),)
        rows = [len(value) for name, value in columns.items() if AXES.get(name) != "node"]
        if not rows:
            raise TypeError("the batch has no column that shows how many rollouts there are")
        return (rows[0],)

    def native(
        self,
        name: str,
        given: Signal | None,
        gives: Kind,
        *,
        fitted: object = None,
        columns: Mapping[str, Array] | None = None,
        unreported: Collection[str] | None = (),
        layout: str = "token",
        **settings: Any,
    ) -> Signal:
        """Runs a method of the extension. With `unreported` None, it reports no diagnostic.

        With the `layout` "turn" or "none", a method for tokens runs on turns, or on bare rows.
        """
        method, turns_as_tokens = METHODS[name], layout != "token"
        inputs = self._inputs(name, columns or {})
        if given is not None:
            inputs |= given.columns
            lowest, highest = given.range if given.kind == "intervals" else (0.0, 1.0)
            settings = {"lowest": lowest, "highest": highest} | settings
        self.unread -= {key for key, array in inputs.items() if array is self.columns.get(key)}
        for column, _, optional in method.columns:
            if not optional and column not in inputs:
                raise TypeError(f"{name} needs the column {column}")
        laid_out: Kind = "turns" if turns_as_tokens and gives == "tokens" else gives
        shape = self.shape(laid_out, inputs)
        wide = gives == "tokens" or any(AXES.get(column) in WIDE for column in inputs)
        exact = turns_as_tokens or "weights_only" in settings
        real = self.real if wide and not exact else "float64"
        if turns_as_tokens:
            inputs = _as_tokens(inputs, masked=layout == "turn")
        if method.needs_groups:
            if "groups" not in self.given:
                raise TypeError("groups is needed, but is None")
            settings |= self.settings | {"rollouts": self.shape("rollouts", {})[0]}

        further = [*method.outputs, *SIGNAL_COLUMNS["intervals"] * (gives == "intervals")]
        further += ["reward"] * (
            gives == "rollouts" and method.role in ("source", "calibrator") and real != "float64"
        )
        outputs = {
            key: self.place.empty(shape, dtype_of(key, real)) for key in further if key != "kept"
        }
        if "kept" in further:
            outputs["kept"] = self.place.empty(self.shape("rollouts", {}), "float64")
        outputs[""] = self.place.empty(shape, real)
        stats = run(self.place, name, inputs, outputs, settings, fitted, unreported)
        if unreported is not None:
            self.report(stats, unreported)
        for key in method.outputs:
            if key == "kept":
                self.keep(outputs[key] != 0)
            else:
                setattr(self.result, key, outputs[key])
        if gives == "intervals":
            return Signal(gives, outputs["lower"], outputs["upper"])
        values = outputs.get("reward", outputs[""])
        return Signal(laid_out, self.convert(SIGNAL_COLUMNS[laid_out][0], values))

    def _inputs(self, name: str, own: Mapping[str, Array]) -> dict[str, Array]:
        method = METHODS[name]
        names = [column for column, _, _ in method.columns]
        names += [column for layout in LAYOUTS.values() for column in layout]
        reduces = method.gives == "rollouts" and method.takes in ("tokens", "turns")
        if method.needs_groups or (reduces and "episodes" in self.columns):
            names += ["groups", "episodes"]
        inputs = {
            column: self.columns[column] for column in names if column in self.columns
        } | dict(own)
        if (
            "next_values" in names
            and "truncated" in inputs
            and "next_values" not in inputs
            and "values" in inputs
        ):
            raise TypeError("GAE needs next_values beside truncated")
        # The extension takes all of a method's optional token columns, or none.
        optional = [column for column, axis, maybe in method.columns if maybe and axis == "token"]
        present = [inputs[column] for column in optional if column in inputs]
        return {column: zeros_like(present[0]) for column in optional if present} | inputs

    def report(self, stats: Result, unreported: Collection[str] = ()) -> None:
        """A name that comes again ends in _2, _3 and so on."""

        def add(diagnostics: Numbers, counts: Numbers) -> None:
            for name, value in stats.diagnostics.items():
                if name in unreported:
                    continue
                key, times = name, 1
                while key in diagnostics:
                    times += 1
                    key = f"{name}_{times}"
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
        if "terminated" in self.columns or "truncated" in self.columns:
            raise TypeError(
                "rows with several episodes need token_rewards, not one reward a rollout"
            )
        self.paid = self.marks(~is_missing(signal.values), self.paid)
        return self.native("pay", signal, "tokens", unreported=None)

    def checked(
        self, signal: Signal, *, label: bool = False, unreported: Collection[str] | None = None
    ) -> Signal:
        """The signal through the checks of a source, with 0 at what is masked."""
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
            unreported=unreported,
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
