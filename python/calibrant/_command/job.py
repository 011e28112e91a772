"""What a recipe is, what it is given, and what it gives back."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np

from .. import Result, fit
from .files import limits
from .rollouts import Rollouts


class Setting(NamedTuple):
    #: Its type is the setting's.
    default: Any
    meaning: str
    #: Of a setting that is a word, in the order of the library's enumeration.
    choices: Sequence[str] = ()


def settings_of(function: Callable[..., Any], **meanings: str) -> dict[str, Setting]:
    """Some of a function's parameters, with the library's own defaults and choices."""
    known = inspect.signature(function, eval_str=True).parameters

    def setting(name: str, meaning: str) -> Setting:
        words = [each for each in get_args(known[name].annotation) if isinstance(each, str)]
        return Setting(known[name].default, meaning, words)

    return {name: setting(name, meaning) for name, meaning in meanings.items()}


@dataclass
class Job:
    rollouts: Rollouts
    settings: Mapping[str, Setting]
    #: The settings that were given, and the further files by their flags.
    given: Mapping[str, Any]
    paths: Mapping[str, str]
    #: Reads the rollouts of a further file.
    read: Callable[[str], Rollouts]
    #: For the summary.
    notes: list[str]
    mix: fit.Mix | None = None

    def __getitem__(self, name: str) -> Any:
        return self.given.get(name, self.settings[name].default)

    def take(self, *names: str) -> dict[str, Any]:
        return {name: self[name] for name in names}

    def refuse_changed(self, *names: str, where: str) -> None:
        for name in names:
            if self[name] != self.settings[name].default:
                raise ValueError(f"--set {name} has no effect {where}")

    def refuse_labels(self) -> None:
        """The library calls a true reward a label, so a file may well hold it under that name."""
        if self.rollouts.has("label"):
            labels = [type(each) is not str for each in self.rollouts.columns["label"]]
            cause = "is not read; choose --field reward=label or --field reward=reward"
            self.rollouts.refuse(self.rollouts.given("label") & labels, "label", cause)

    def grouping(self, *, paired: bool = False, episodes: bool = True) -> dict[str, Any]:
        """The library's `groups` and `episodes`. A group that comes at another step is another."""
        rollouts = self.rollouts
        groups = rollouts.groups()
        joined = episodes and rollouts.has("episode")
        if rollouts.has("step"):
            try:
                steps = rollouts.ids("step")
            except ValueError as fault:
                raise ValueError(f"{fault}; --field step=none ignores the step") from None
            parted = np.unique(groups * len(groups) + steps, return_inverse=True)[1]
            if parted.max() > groups.max():
                if joined or not episodes:  # a step may then be one of an episode or a tree
                    raise ValueError(
                        "a group has several steps; --field group=step+group parts them, and "
                        "--field step=none joins them"
                    )
                self.notes.append("a group is parted by step; --field step=none joins them")
                groups = parted
        if paired and (sizes := np.bincount(groups)).max() > limits.PAIRED_GROUP:
            cause = f"has more rollouts than the limit of {limits.PAIRED_GROUP}"
            row = np.flatnonzero(groups == sizes.argmax())[limits.PAIRED_GROUP]
            raise rollouts.refusal(row, "group", f"{cause} for a recipe that compares pairs")
        if not joined:
            return {"groups": groups}
        ids = rollouts.optional_ids("episode")
        return {"groups": groups, "episodes": np.where(ids < 0, -1 - np.arange(len(ids)), ids)}


class Answer(NamedTuple):
    result: Result
    #: Where each rollout's advantages start, if it has a list of them.
    offsets: Any = None
    #: What --state is to hold.
    state: bytes = b""


class Recipe(NamedTuple):
    compute: Callable[[Job], Answer]
    summary: str
    #: The fields beside group and episode.
    reads: Sequence[str]
    settings: Mapping[str, Setting]
    writes: Sequence[str] = ("advantage",)
    #: Those of the further files that it takes.
    flags: Sequence[str] = ()
