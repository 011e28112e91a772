"""The errors for bad data."""

import copy
from typing import TypeVar

Fault = TypeVar("Fault", bound=Exception)


class DataError(ValueError):
    """A bad value in an array. A bad setting or shape raises a plain ValueError."""

    #: The column or argument that holds the value.
    column: str
    #: Its rollout or its row of logits, or None if the fault is the whole batch's.
    row: int | None
    #: Its token, turn or entry within that row, or None if a row has one value.
    position: int | None
    #: What is wrong with it.
    cause: str

    def __init__(
        self,
        message: str,
        column: str = "",
        row: int | None = None,
        position: int | None = None,
        cause: str = "",
        _unit: str = "",
    ) -> None:
        super().__init__(message)
        self.column, self.row, self.position, self.cause = column, row, position, cause
        #: What `position` counts, such as "token".
        self._unit = _unit

    def _of_column(self, column: str) -> "DataError":
        """The same fault, under the name by which the caller knows its column."""
        fault = reworded(self, column + str(self).removeprefix(self.column))
        fault.column = column
        return fault


def require(**columns: object) -> None:
    for name, column in columns.items():
        if column is None:
            raise TypeError(f"{name} is needed, but is None")


def reworded(fault: Fault, message: str) -> Fault:
    """Of the same type, and with the same fields."""
    same = copy.copy(fault)
    same.args = (message,)
    return same
