"""What the extension says of its methods: their settings, columns, outputs and signals."""

import ast
import inspect
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from .. import _native

Kind: TypeAlias = Literal["rollouts", "intervals", "tokens", "turns"]


@dataclass(frozen=True)
class Method:
    """One entry of native/*_methods.cpp."""

    signature: str
    summary: str
    role: str
    #: "" for a source, and for a stage that gives what it took.
    takes: Kind | Literal[""]
    gives: Kind | Literal[""]
    also_takes_intervals: bool
    needs_groups: bool
    #: Each with its axis, and whether it is optional.
    columns: list[tuple[str, str, bool]]
    outputs: list[str]

    @property
    def module(self) -> str:
        """Empty for a method that is no stage."""
        return self.signature.partition("(")[0].rpartition(".")[0]

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0].rpartition(".")[2]

    def settings(self) -> inspect.Signature:
        """A tuple as a default lists an enumeration's names."""
        function: Any = ast.parse(f"def {self.signature.partition('.')[2]}: ...").body[0]
        given, each = function.args, inspect.Parameter
        defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
        kinds = [each.POSITIONAL_OR_KEYWORD] * len(given.args) + [each.KEYWORD_ONLY] * len(
            given.kwonlyargs
        )
        return inspect.Signature(
            [
                each(
                    name.arg,
                    kind,
                    default=each.empty if default is None else ast.literal_eval(default),
                )
                for name, kind, default in zip(
                    given.args + given.kwonlyargs, kinds, defaults + given.kw_defaults, strict=True
                )
            ]
        )


METHODS = {method.name: method for method in (Method(*row) for row in _native.methods())}
#: The columns in which a signal of each kind is given.
SIGNAL_COLUMNS: dict[Kind, tuple[str, ...]] = {
    "rollouts": ("reward",),
    "intervals": ("lower", "upper"),
    "tokens": ("token_rewards",),
    "turns": ("turn_rewards",),
}
#: For each axis, its mask and its offsets.
LAYOUTS = {
    "token": ("mask", "offsets"),
    "reference token": ("reference_mask", "reference_offsets"),
    "turn": ("turn_mask", "turn_offsets"),
}
AXES = {name: axis for method in METHODS.values() for name, axis, _ in method.columns}
#: The axes whose columns hold the call's precision. All other values are few, and are float64.
WIDE = ("token", "reference token", "feature")
_EXACT = {
    **{mask: "bool" for mask, _ in LAYOUTS.values()},
    **{offsets: "int64" for _, offsets in LAYOUTS.values()},
    **dict.fromkeys(["episodes", "groups"], "int64"),
}
COLUMNS = frozenset({*AXES, *_EXACT})


def dtype_of(name: str, real: str) -> str:
    """Of a column or a further output."""
    return real if AXES.get(name) in WIDE or name == "returns" else _EXACT.get(name, "float64")
