"""Tells of input that looks like a mistake, though it may be meant."""

import inspect
import warnings


class InputWarning(UserWarning):
    """Its text is "name: advice", with the name of the diagnostic that shows it."""


def warn(text: str) -> None:
    """Points at the caller's own line, so that each line warns once."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and _is_ours(frame.f_globals.get("__package__") or ""):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, InputWarning, stacklevel=level)


def _is_ours(package: str) -> bool:
    return package.partition(".")[0] == "calibrant"
