"""Writes python/calibrant/_signatures, from which editors learn of the stages' functions."""

import inspect
import math
from pathlib import Path

from calibrant import advantage, calibrate, filter, reward
from calibrant._engine.stages import CLASS_OF

FOLDER = Path(__file__).parents[2] / "python" / "calibrant" / "_signatures"
MODULES = [advantage, calibrate, filter, reward]
START = """# Written by test/python/signatures.py from the stages' classes. Do not edit it.
import collections.abc
import math
from typing import Any, Literal

import calibrant
"""


def text_of(parameter):
    kind = inspect.formatannotation(parameter.annotation).replace("typing.", "")
    if parameter.default is parameter.empty:
        return f"{parameter.name}: {kind}"
    default = "math.inf" if parameter.default == math.inf else repr(parameter.default)
    return f"{parameter.name}: {kind} = {default}"


def stub_of(module):
    parts = [START]
    for function in (each for each in CLASS_OF if each.__module__ == module.__name__):
        words = []
        for parameter in inspect.signature(function).parameters.values():
            words += ["*"] * (parameter.kind == parameter.KEYWORD_ONLY and "*" not in words)
            words.append(text_of(parameter))
        said = " ".join(function.__doc__.split())
        parts.append(
            f'def {function.__name__}({", ".join(words)}) -> calibrant.Result:\n    """{said}"""\n'
        )
    return "\n".join(parts)


def path_of(module):
    return FOLDER / f"{module.__name__.removeprefix('calibrant.')}.pyi"


if __name__ == "__main__":
    for each in MODULES:
        path_of(each).write_text(stub_of(each), encoding="utf-8")
