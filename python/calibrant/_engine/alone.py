"""Runs one method by itself, in one crossing into C++."""

from collections.abc import Mapping
from typing import Any

from .arrays import as_result
from .columns import Columns, check_one_episode
from .ragged import padded, trimmed
from .registry import COLUMNS, METHODS
from .result import Result
from .settings import switch


def call(name: str, arguments: Mapping[str, Any], also: tuple[str, ...] = ()) -> Result:
    """Takes columns and settings. `also` names outputs of the stages before the method's last.

    With no token column, the first column sets the results' precision.
    """
    method = METHODS[name]
    columns, settings = {}, {}
    for key, value in arguments.items():
        # `weight` is one method's setting, and another's column.
        if key not in COLUMNS or (key == "weight" and key not in method.axes):
            settings[key] = value
        elif value is not None:
            columns[key] = value
    if "takes_outcome" in method.traits:
        if ("token_rewards" in columns) == ("reward" in columns):
            raise TypeError("give either token_rewards or reward")
        if "reward" in columns:
            check_one_episode(columns)
    columns, turns = padded(columns)
    batch = Columns(columns)
    if switch("time_major", settings.pop("time_major", False)):
        batch.transpose()
    result, outputs = batch.cross(
        method, batch.columns, batch.shape(method.kind), batch.real, method.outputs + also, settings
    )
    main = outputs.pop("").T if batch.time_major else outputs.pop("")
    setattr(result, method.field, trimmed(main, turns) if method.kind == "turns" else main)
    for key, array in outputs.items():
        typed = as_result(batch.place, key, array, batch.real)
        setattr(result, key, typed.T if batch.time_major and typed.ndim == 2 else typed)
    return result
