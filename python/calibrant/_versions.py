"""Trainers change fast, so each adapter checks the one that is installed."""

import warnings
from importlib.metadata import version

TESTED = {"trl": "1.20", "verl": "0.9"}


def check_trainer(package: str, owner: object, *hooks: str) -> None:
    """Raises ImportError if a hook is gone, and warns of a version that was not tested."""
    installed = version(package)
    tested = f"calibrant was tested with {package} {TESTED[package]}"
    for hook in hooks:
        if not hasattr(owner, hook):
            raise ImportError(f"{package} {installed} has no {hook}, which is needed; {tested}")
    if installed.split(".")[:2] != TESTED[package].split("."):
        warnings.warn(f"{package} {installed} is installed, but {tested}", stacklevel=2)
