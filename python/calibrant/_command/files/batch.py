"""Some rows of a file, which are read a column at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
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
    #: Given a column's name and its scores, what they stand for. See `fields.scores`.
    meaning: Callable[[str, list[Any]], list[Any]] | None = None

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


class Picked(Batch):
    """Some rows of a batch. With `sizes`, each stands for so many rollouts, side by side."""

    def __init__(self, whole: Batch, rows: Sequence[int], sizes: Sequence[int] = ()) -> None:
        self.whole, self._rows, self._sizes = whole, rows, sizes
        self.fields, self.places = whole.fields, self.pick(whole.places)

    def pick(self, values: Sequence[Any]) -> list[Any]:
        if not self._sizes:
            return [values[row] for row in self._rows]
        picked: list[Any] = []
        for row, size in zip(self._rows, self._sizes, strict=True):
            value = values[row]
            is_spread = type(value) is list and len(value) == size and not is_chat(value)
            picked += value if is_spread else [value] * size
        return picked

    def has(self, name: str) -> bool:
        return self.whole.has(name)

    def values(self, name: str) -> list[Any]:
        return self.pick(self.whole.values(name))

    def ids(self, name: str) -> list[Any]:
        return self.pick(self.whole.ids(name))

    def texts(self, name: str) -> list[Any]:
        return self.pick(self.whole.texts(name))


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and any(type(each) is dict and "role" in each for each in value)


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
