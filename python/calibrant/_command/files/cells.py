"""What the text of a CSV's cell stands for."""

import ast
import json
import re
from collections.abc import Iterable
from typing import Any

from .batch import Unreadable

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(["", "nan", "null", "none", "na", "n/a", "#n/a", "<na>"]),
    "true": True,
    "false": False,
}
_POINT = re.compile(
    r"[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.ASCII
)
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
#: A numeral that is 1000 times as large if its mark parts thousands.
_TWO_WAYS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_SPACED = re.compile(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3}(\D|$))")
_SWAPPED = str.maketrans(".,", ",.")
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,99})([.,]00?)?")
#: A long integer that has been a float, as Excel saves it and as pandas does.
_ROUNDED = re.compile(r"-?\d(([.,]\d+)?E\+[1-9]\d|\.\d{12,}e\+[1-9]\d)")
#: Stands for a formula whose result the workbook does not hold.
NOT_CALCULATED = "#NOT_CALCULATED!"
_FAILED = re.compile(rf"#(REF!|NAME\?|VALUE!|DIV/0!|NUM!|NULL!|SPILL!)|{NOT_CALCULATED}")
_PYTHON_WORDS = {"nan": "NaN", "inf": "Infinity", "None": "null", "True": "true", "False": "false"}


def _readings(numeral: str) -> dict[str, float]:
    """Its value by each decimal mark with which it is a number."""
    spelled = {".": numeral, ",": numeral.translate(_SWAPPED)}
    return {
        mark: float(text.replace(",", ""))
        for mark, text in spelled.items()
        if _POINT.fullmatch(text)
    }


def is_numeral(cell: str) -> bool:
    return len(cell) < 40 and bool(_readings(cell.strip()))


def decimal_mark(delimiter: str, cells: Iterable[str]) -> str:
    """The one that the sure cells show, or else the delimiter's own. Empty if nothing tells."""
    shown = {
        mark
        for cell in cells
        if len(cell) < 40 and len(ways := _readings(cell.strip())) == 1
        for mark in ways
    }
    if shown:
        return shown.pop() if len(shown) == 1 else ""
    return {",": ".", ";": ","}.get(delimiter, "")


def structure(text: str) -> Any:
    """A list or an object, as JSON or as Python prints it."""
    if "'" not in text and '"' not in text:
        text = re.sub(r"[A-Za-z]{3,}", lambda word: _PYTHON_WORDS.get(word[0], word[0]), text)
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text


def value_of(cell: str, mark: str, delimiter: str) -> Any:
    if mark == "." and _PLAIN.fullmatch(cell):  # most cells, which need none of the care below
        return float(cell)
    text = cell.strip()
    if text[:1] in ("[", "{"):
        return structure(text)
    if (word := text.lower()) in _WORDS:
        return _WORDS[word]
    numeral = _SPACED.sub("", word.replace("\u2212", "-"))
    digits = numeral.removesuffix("%").rstrip()
    ways = _readings(digits)
    if not ways:
        return cell
    if two_ways := _TWO_WAYS.fullmatch(digits):
        # Unless the file's own numbers bear it out, only the usual decimal mark is taken as one.
        usual = {",": ".", ";": ","}.get(delimiter)
        if two_ways[1] != mark and not (two_ways[1] == usual and not mark):
            small, large = sorted(ways.values())
            return Unreadable(
                f"{text} may be {small:g} or {large:g}; save numbers with no thousands "
                "separator, and one decimal mark"
            )
        ways = {mark: min(ways.values(), key=abs)}
    number = next(iter(ways.values()))
    return number if digits == numeral else number / 100


def id_of(cell: str) -> int | str | Unreadable | None:
    """An integer as pandas or a spreadsheet may spell it, or else the text."""
    text = cell.strip()
    integer = _INTEGER.fullmatch(text)
    if _ROUNDED.fullmatch(text) or (integer and integer[2] and abs(int(integer[1])) >= 2**53):
        return Unreadable(f"is {text}, so several ids may have been rounded to one; save as text")
    if _FAILED.fullmatch(text):
        return Unreadable(f"is {text}, a spreadsheet's error")
    missing = text.lower() in ("", "nan", "null", "n/a", "#n/a", "<na>")
    return int(integer[1]) if integer else None if missing else text
