"""Trainers change fast, so each adapter checks the one that is installed."""

import os
from importlib.metadata import version

#: The extras in pyproject.toml allow the same versions.
TESTED = {"trl": ("1.20", "1.21"), "verl": ("0.9",)}


def check_trainer(package: str, owner: object, *hooks: str) -> None:
    """Raises ImportError if a hook is gone, or if the version was never tested."""
    installed = version(package)
    remedy = (
        f"calibrant was tested with {package} {' and '.join(TESTED[package])}, which "
        f"`pip install 'calibrant[{package}]'` installs"
    )
    for hook in hooks:
        if not hasattr(owner, hook):
            raise ImportError(f"{package} {installed} has no {hook}, which is needed; {remedy}")
    tested = ".".join(installed.split(".")[:2]) in TESTED[package]
    if not tested and os.environ.get("CALIBRANT_TRY_UNTESTED") != "1":
        raise ImportError(
            f"{package} {installed} is installed, but {remedy}. To try it all the same, set "
            "CALIBRANT_TRY_UNTESTED=1"
        )
