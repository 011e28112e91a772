"""What the extension says of its methods: their columns, outputs and signals."""

from typing import Any, Literal, TypeAlias

from .. import _native

Kind: TypeAlias = Literal["rollouts", "intervals", "tokens", "turns"]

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


class Method:
    """One entry of native/*_methods.cpp, as `describe` in native/registry.hpp sees it."""

    def __init__(self, name: str, about: Any) -> None:
        self.name = name
        self.role: str = about.role
        #: "" for a source, and for a stage that gives what it took.
        self.takes: Kind | Literal[""] = about.takes
        self.gives: Kind | Literal[""] = about.gives
        #: Those that hold, such as "needs_groups".
        self.traits = frozenset(trait for trait, holds in about.traits.items() if holds)
        self.outputs: tuple[str, ...] = tuple(about.outputs)
        #: What it gives when it runs alone, and the field of a Result for that.
        self.kind: Kind = self.gives or self.takes or "rollouts"
        self.field = "reward" if self.kind == "intervals" else SIGNAL_COLUMNS[self.kind][0]
        if self.role in ("estimator", "finisher"):
            self.field = "advantages"
        #: The axis of each column that it reads beside its signal.
        self.axes: dict[str, str] = {column: axis for column, axis, _ in about.columns}
        needed = {column for column, _, optional in about.columns if not optional}
        self.needed = [column for column in self.axes if column in needed]
        self.optional = [column for column in self.axes if column not in needed]
        self.optional_tokens = [column for column in self.optional if self.axes[column] == "token"]


METHODS: dict[str, Method] = {
    name: Method(name, about) for name, about in _native.methods().items()
}
AXES = {column: axis for method in METHODS.values() for column, axis in method.axes.items()}
# No stage names this column: the pipeline itself reads it where there are intervals.
AXES["label"] = AXES["judge"]
#: The columns that hold the call's precision. All other values are few, and are float64.
WIDE = frozenset(
    column for column, axis in AXES.items() if axis in ("token", "reference token", "feature")
)
#: The dtype of each column that holds no real numbers.
EXACT = {
    **{mask: "bool" for mask, _ in LAYOUTS.values()},
    **{offsets: "int64" for _, offsets in LAYOUTS.values()},
    **dict.fromkeys(["episodes", "groups"], "int64"),
}
COLUMNS = frozenset({*AXES, *EXACT})


def dtype_of(name: str, real: str) -> str:
    """Of a column or a further output."""
    if name == "missing":
        return "bool"
    return real if name in WIDE or name == "returns" else EXACT.get(name, "float64")
