"""Some rows of a file, which are read a column at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

#: Stands where a row lacks the field, which is not the same as null.
ABSENT: Final = object()
ROWS = 8192


class Unreadable(NamedTuple):
    """Stands for a value that is an error only if it is needed."""

    cause: str


class Batch(ABC):
    #: The names that any of the rows has.
    fields: list[str]
    #: Each row's place in its file, such as "line 3".
    places: Sequence[str]

    @staticmethod
    def key(name: str) -> str:
        """A name as `fields` spells it."""
        return name

    def has(self, name: str) -> bool:
        return self.key(name) in self.fields

    @abstractmethod
    def values(self, name: str) -> list[Any]: ...

    def ids(self, name: str) -> list[Any]:
        """For a field that names something. A CSV's 007 is then not 7."""
        return self.values(name)

    def texts(self, name: str) -> list[Any]:
        """For a field that holds text, even where that looks like a number."""
        return self.values(name)


class NumberedPlaces(Sequence[str]):
    def __init__(self, word: str, numbers: Sequence[int]) -> None:
        self._word, self._numbers = word, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, row: Any) -> Any:
        return f"{self._word} {self._numbers[row]}"


def describe(value: Any) -> str:
    if value is ABSENT or value is None:
        return "absent" if value is ABSENT else "null"
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    if isinstance(value, int) and abs(value) >= 1e308:
        return "too large for a double"
    return f"the text {value[:60]!r}" if isinstance(value, str) else repr(value)[:60]
