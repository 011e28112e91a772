"""A call's columns as the extension takes them, and the outputs that a method needs for them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import Array, is_narrow, numbered, place_of, precision_of, zeros_like
from .call import run
from .ranks import joined_ranks
from .registry import AXES, EXACT, LAYOUTS, WIDE, Kind, Method, dtype_of
from .result import Result
from .settings import switch
from .whole_groups import on_whole_groups

_NO_REWARDS = {*EXACT, *(name for name, axis in AXES.items() if axis == "token")} - {
    "token_rewards"
}


def check_one_episode(columns: Collection[str]) -> None:
    if "terminated" in columns or "truncated" in columns:
        raise TypeError("rows with several episodes need token_rewards, not one reward a rollout")


class Columns:
    #: Of adjacent groups, if `groups` is a number.
    group_size: Any = None
    #: Whether the caller's token arrays are [steps, environments].
    time_major = False
    #: Whether rewards and episode flags under the mask mean nothing.
    masked_is_padding = False
    #: How many there are, if something other than a column shows it, such as a mix's signals.
    rollouts: int | None = None

    def __init__(self, given: dict[str, Array], examples: Sequence[Array] = ()) -> None:
        """With no token column, the precision is that of the `examples`, or of the first column."""
        self.place = place_of(examples or given.values())
        wide = WIDE.intersection(given)
        self.real = precision_of(map(given.get, wide), "") if wide else ""
        self.real = self.real or precision_of(
            examples or [*given.values()][:1], self.place.default_real
        )
        #: Whether rewards have float32's rounding, which they keep when they are widened.
        self.rounded_to_float = any(
            is_narrow(value) for name, value in given.items() if name not in _NO_REWARDS
        )
        self.columns: dict[str, Array] = {}
        for name, value in given.items():
            if name == "groups" and isinstance(value, (int, np.integer)):
                if "episodes" in given:
                    raise TypeError("with episodes, groups must be one id for each rollout")
                self.group_size = value
            elif name in ("groups", "episodes"):
                ids = numbered(value, everywhere=joined_ranks.get() is not None)
                self.columns[name] = self.convert(name, ids)
            else:
                self.columns[name] = self.convert(name, value)

    def transpose(self) -> None:
        """Views [steps, environments] as the extension's [rollouts, tokens]."""
        if "offsets" in self.columns:
            raise TypeError(
                "time_major is for arrays of [steps, environments], and takes no offsets"
            )
        self.time_major = True
        self.columns = {
            name: each.T if each.ndim == 2 else each for name, each in self.columns.items()
        }

    def convert(self, name: str, value: Array, real: str = "") -> Array:
        array = self.place.convert(name, value, dtype_of(name, real or self.real))
        if array.ndim == 0:
            raise ValueError(f"{name} is one number; expected an array")
        return array

    def shape(self, kind: Kind, more: Mapping[str, Array] | None = None) -> Sequence[int]:
        """Of a signal, as the batch and `more` columns show it."""
        columns = {**self.columns, **more} if more else self.columns
        if kind in ("tokens", "turns"):
            axis = kind[:-1]
            mask, offsets = LAYOUTS[axis]
            for name in (*(more or ()), *self.columns):
                if AXES.get(name) == axis:
                    return columns[name].shape
            if mask in columns:
                return columns[mask].shape
            if len(columns.get(offsets, ())) == 0:
                raise TypeError(f"give a mask or offsets, which say how many {kind} there are")
            return (max(int(columns[offsets][-1]), 0),)
        for _, offsets in LAYOUTS.values():
            if offsets in columns:
                return (max(len(columns[offsets]) - 1, 0),)
        for name, value in columns.items():
            if AXES.get(name) != "node":
                return (len(value),)
        if self.rollouts is None:
            raise TypeError("the batch has no column that shows how many rollouts there are")
        return (self.rollouts,)

    def grouping(self) -> dict[str, int]:
        """The settings that stand in for the column `groups`."""
        if "groups" in self.columns:
            return {}
        if self.group_size is None:
            raise TypeError("groups is needed, but is None")
        return {"group_size": self.group_size, "rollouts": self.shape("rollouts")[0]}

    def cross(
        self,
        method: Method,
        inputs: dict[str, Array],
        shape: Sequence[int],
        real: str,
        further: Collection[str],
        settings: dict[str, Any],
    ) -> tuple[Result, dict[str, Array]]:
        """Returns a method's diagnostics, and its outputs. The main one has an empty name."""
        for column in method.needed:
            if column not in inputs:
                raise TypeError(f"{method.name} needs the column {column}")
        # The extension takes all of a method's optional token columns, or none.
        if not inputs.keys().isdisjoint(method.optional_tokens):
            present = [column for column in method.optional_tokens if column in inputs]
            bootstraps = {"values", "next_values"} <= method.axes.keys()
            if bootstraps and "truncated" in present and "next_values" not in present:
                raise TypeError("GAE needs next_values beside truncated")
            inputs = dict.fromkeys(method.optional_tokens, zeros_like(inputs[present[0]])) | inputs
        if "needs_groups" in method.traits:
            settings |= self.grouping()
        padding = switch("masked_is_padding", settings.pop("masked_is_padding", False))
        if padding or self.masked_is_padding:
            settings["masked_is_padding"] = True
        if self.rounded_to_float:
            settings["rounded_to_float"] = True
        outputs = {"": self._empty(shape, real)}
        for key in further:
            own_shape = self.shape("rollouts") if key in ("kept", "missing") else shape
            outputs[key] = self._empty(own_shape, dtype_of(key, real))
        fitted = settings.pop("fitted", None)
        if (
            method.gives == "turns"
            and method.role == "estimator"
            and joined_ranks.get() is not None
        ):
            return on_whole_groups(self.place, method.name, inputs, outputs, settings), outputs
        return run(self.place, method.name, inputs, outputs, settings, fitted), outputs

    def _empty(self, shape: Sequence[int], dtype: str) -> Array:
        if self.time_major and len(shape) == 2:
            return self.place.empty(shape[::-1], dtype).T
        return self.place.empty(shape, dtype)
