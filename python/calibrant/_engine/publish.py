"""Gives each stage's class its function, which runs the stage alone.

Editors and type checkers find these functions in calibrant/_signatures. After a change to a stage,
run test/python/signatures.py to write those stubs again.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any

from .arrays import Array
from .ranks import jointly
from .registry import LAYOUTS, METHODS, SIGNAL_COLUMNS
from .result import Result
from .run import Signal
from .stages import CLASS_OF, NativeStage

#: A function's docstring gains the sentence for each of these parameters that it has.
_SHARED = {
    "advantages": "`advantages` are what an estimator gave.",
    "token_rewards": "`token_rewards` has one reward a token.",
    "turn_rewards": "`turn_rewards` has one reward a turn.",
    "reward": "`reward` has one reward a rollout, and NaN or None where it is missing.",
    "lower": "`lower` and `upper` bound each reward, on the range from `lowest` to `highest`.",
    "label": "`label` is a rollout's true reward, and NaN where it has none.",
    "groups": "`groups` is one id a rollout, or the size of adjacent groups.",
    "episodes": "Rows of a group with the same id in `episodes` count once.",
    "mask": "Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless "
    "its `mask` is 0.",
    "turn_mask": "`turn_mask` and `turn_offsets` lay out turns as `mask` and `offsets` do tokens. "
    "Lists of turns may differ in length, and a result by turn is then such a list too.",
    "turn_begin": "A turn runs from the token `turn_begin` of its row to just before `turn_end`.",
    "reference_mask": "`reference_mask` and `reference_offsets` lay out the reference's tokens.",
    "values": "`values` are a critic's, and the result has its targets as `returns`.",
    "truncated": "An episode ends within a row where `terminated` or `truncated` is set.",
    "next_values": "`next_values` gives the value after a step that is cut short.",
    "bootstrap_value": "`bootstrap_value` is the value after a row's last token.",
    "masked_is_padding": "With `masked_is_padding`, a reward or a flag under the mask is no error.",
    "time_major": "With `time_major`, token arrays and results are [steps, environments].",
}


def publish(module: dict[str, Any]) -> None:
    for stage in list(module.values()):
        is_stage = isinstance(stage, type) and issubclass(stage, NativeStage)
        if is_stage and stage is not NativeStage and not stage._role.endswith("factor"):
            module[stage._method.name] = function = _function_for(stage)
            CLASS_OF[function] = stage


def _columns_of(stage: type[NativeStage]) -> tuple[list[str], list[str]]:
    """Those that the function needs, and those that it may be given."""
    method = METHODS[stage._runs_alone_as or stage._method.name]
    grouped = "needs_groups" in method.traits
    signal = SIGNAL_COLUMNS[method.takes] if method.takes else ()
    needed = [*(["advantages"] if method.role == "finisher" else signal), *["groups"] * grouped]
    optional = ["reward"] * ("takes_outcome" in method.traits) + ["episodes"] * grouped
    optional += method.optional + ["label"] * ("intervals" in (method.takes, method.gives))
    axes = {*method.axes.values(), method.takes[:-1], method.gives[:-1]}
    optional += [name for axis, layout in LAYOUTS.items() if axis in axes for name in layout]
    return list(dict.fromkeys(needed + method.needed)), optional


def _parameters_of(stage: type[NativeStage]) -> Iterator[Parameter]:
    method, by_place, by_name = (
        stage._method,
        Parameter.POSITIONAL_OR_KEYWORD,
        Parameter.KEYWORD_ONLY,
    )
    needed, optional = _columns_of(stage)
    leading = stage._leading or needed
    # `reward` may stand in for the first, or the first is optional.
    if "takes_outcome" in method.traits or set(leading[:1]) <= set(optional):
        needed = [name for name in needed if name not in leading]
    for name in dict.fromkeys([*leading, *needed, *optional]):
        kind = by_place if name in leading else by_name
        yield Parameter(
            name, kind, default=Parameter.empty if name in needed else None, annotation=Array
        )
    yield from inspect.signature(stage).parameters.values()
    if method.takes == "intervals":
        for name, end in zip(("lowest", "highest"), Signal.range, strict=True):
            yield Parameter(name, by_name, default=end, annotation=float)
    if method.role != "finisher" and not {"token_rewards", "turn_rewards"}.isdisjoint(
        [*leading, *needed]
    ):
        yield Parameter("masked_is_padding", by_name, default=False, annotation=bool)
    if "truncated" in optional and method.role == "estimator":
        yield Parameter("time_major", by_name, default=False, annotation=bool)


def _function_for(stage: type[NativeStage]) -> Callable[..., Result]:
    """It is compiled, as a dataclass's methods are, since `Signature.bind` is too slow."""
    name, parameters = stage._method.name, sorted(_parameters_of(stage), key=lambda each: each.kind)
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    needed = [each.name for each in parameters if each.default is each.empty]
    lines = [
        f"def {name}{plain}:",
        *(
            f"if {each} is None: raise TypeError('{each} is needed, but is None')"
            for each in needed
        ),
        f"return alone({{{', '.join(f'{each!r}: {each}' for each in plain.parameters)}}})",
    ]
    scope: dict[str, Any] = {
        "__name__": stage.__module__,
        "__package__": __package__,
        "alone": stage._alone,
        "inf": math.inf,
    }
    exec("\n    ".join(lines), scope)
    function = scope[name]
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    function.__annotations__["return"] = Result
    shared = [words for column, words in _SHARED.items() if column in plain.parameters]
    function.__doc__ = "\n\n".join([inspect.getdoc(stage) or "", "\n".join(shared)]).strip()
    return jointly(function)
