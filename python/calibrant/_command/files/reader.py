"""Several files as one input, with each wanted field taken from where it lies."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .batch import ABSENT, Batch
from .fields import Field, at_path, path_steps, taken_from
from .sources import batches_of, files_of, name_of
from .writers import NAMES, OWN, Layout, layout_of, trl_total


def parse_mapping(assignments: Sequence[str], names: Collection[str]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for assignment in assignments:
        name, _, source = map(str.strip, assignment.partition("="))
        if not source:
            raise ValueError(f"--field {assignment}: expected NAME=SOURCE")
        if name not in names:
            raise ValueError(f"--field {assignment}: NAME must be one of {', '.join(names)}")
        if name in mapping:
            raise ValueError(f"--field {name} is given twice")
        mapping[name] = source
    return mapping


@dataclass
class Rows:
    file: str
    batch: Batch
    #: Those that do not lie under their own names.
    moved: Mapping[str, Field]

    def values(self, name: str) -> list[Any]:
        return (self.moved.get(name) or taken_from(name, name, self.batch)).read(self.batch)


class Reader:
    """Iterate once. `notes` then says what was taken for what."""

    def __init__(
        self,
        given: Sequence[str],
        wanted: Collection[str],
        mapping: Mapping[str, str],
        *,
        strict: bool = True,
    ) -> None:
        """Unless `strict`, a file may lack a group, or a source that is named."""
        self.files, self._left_out = files_of(given)
        self._wanted, self._mapping, self._strict = wanted, mapping, strict
        self._sources = [part.strip() for source in mapping.values() for part in source.split("+")]
        self._unseen = {name: source for name, source in mapping.items() if strict}
        self._taken_for: dict[str, dict[str, None]] = {}
        self._counts: Counter[str] = Counter()
        self._empty: list[str] = []
        self._lacking: list[str] = []
        self._key = Batch.key
        self.writer = ""
        self.fields: list[str] = []

    def source_of(self, name: str) -> str:
        return ", or ".join(self._taken_for.get(name, [name]))

    def same_source(self, one: str, other: str) -> bool:
        return self._key(self.source_of(one)) == self._key(self.source_of(other))

    @property
    def notes(self) -> list[str]:
        count = len(self.files)
        files = f"{count} files" if count > 1 else name_of(self.files[0])
        shown = [
            name
            for name in self._wanted
            if name in self._taken_for or (name in ("group", "reward") and name in self.fields)
        ]
        taken = "; ".join(f"{name} is {self.source_of(name)}" for name in shown)
        writer = "" if self.writer == OWN else f", as {self.writer} writes"
        notes = [f"read {files}{writer}: {taken}"] * (count > 1 or bool(self._taken_for))
        if (
            self.writer == "TRL"
            and " + " in self.source_of("reward")
            and "reward" not in self._mapping
        ):
            notes.append(
                "TRL stores no weights, and any column of numbers is added; --field "
                "reward=A+B chooses"
            )
        notes += [
            f"{number} row{'s' * (number > 1)} {what}"
            for what, number in self._counts.items()
            if number
        ]
        notes += [f"{name} holds no rollouts" for name in self._empty]
        return notes + self._lacking[:5] + self._left_out

    def __iter__(self) -> Iterator[Rows]:
        sizes = [path.stat().st_size if path.is_file() else 0 for path in self.files]
        with tqdm(
            total=sum(sizes),
            desc="Reading",
            unit="B",
            unit_scale=True,
            leave=False,
            delay=0.3,
            file=sys.stderr,
            disable=None if sum(sizes) else True,
        ) as self._bar:
            for path, size in zip(self.files, sizes, strict=True):
                try:
                    yield from self._rows_of(path, size)
                except OSError as fault:
                    raise ValueError(f"cannot read {name_of(path)}: {fault.strerror}") from None
                except ValueError as fault:
                    raise ValueError(f"{name_of(path)}, {fault}") from None
        if len(self._empty) == len(self.files):
            raise ValueError(f"{', '.join(self._empty[:3])} holds no rollouts")
        for name, source in self._unseen.items():
            raise ValueError(f"--field {name}={source}: no row has that; {self.listing()}")

    def listing(self) -> str:
        return f"the fields are {', '.join(name[:40] for name in self.fields[:40])}"

    def _rows_of(self, path: Path, size: int) -> Iterator[Rows]:
        start = self._bar.n
        unseen = dict(self._mapping) if self._strict else {}
        known = [
            *NAMES,
            *self._wanted,
            *self._sources,
            *(path_steps(each)[0] for each in self._sources),
        ]
        batches = batches_of(
            path, known, lambda share: self._bar.update(start + int(share * size) - self._bar.n)
        )
        if not (ahead := list(islice(batches, 1))):
            self._empty.append(name_of(path))
            return
        layout = self._layout_of(ahead[0])
        if layout.writer == "TRL" and (reward := layout.fields.get("reward")) and reward.terms[1:]:
            ahead += batches  # TRL writes a file for each step, so it is small
            layout.fields["reward"] = trl_total(reward, ahead)
        for batch in chain(ahead, batches):
            self._key = batch.key
            unseen = {name: each for name, each in unseen.items() if not _is_in(batch, each)}
            self._counts.update({what: sum(flags(batch)) for what, flags in layout.counted.items()})
            yield Rows(name_of(path), batch, layout.fields)
        self._unseen = {name: each for name, each in unseen.items() if name in self._unseen}
        self._lacking += [f"{name_of(path)} has no {each}" for each in unseen.values()]

    def _layout_of(self, first: Batch) -> Layout:
        sources = set(self._sources) - {"step"}
        taken = set(self._wanted) - {"reward", *self._mapping} | sources
        layout = layout_of(first, set(map(first.key, taken)))
        if self.writer not in ("", layout.writer):
            raise ValueError(
                f"{first.places[0]}: has the fields of {layout.writer}, but the files before "
                f"it those of {self.writer}"
            )
        self.writer, self.fields = layout.writer, list(dict.fromkeys([*self.fields, *first.fields]))
        for name, source in self._mapping.items():
            if self._strict or _is_in(first, source):
                layout.fields[name] = taken_from(name, source, first)
        layout.fields = {name: each for name, each in layout.fields.items() if name in self._wanted}
        for name, each in layout.fields.items():
            self._taken_for.setdefault(name, {})[each.source] = None
        if self._strict and "group" in self._unseen and not _is_in(first, self._unseen["group"]):
            raise ValueError(
                f"{first.places[0]}, group: its source {self._unseen['group']} is absent; "
                f"{self.listing()}"
            )
        if self._strict and "group" not in layout.fields and not first.has("group"):
            raise ValueError(
                f"{first.places[0]}, group: is absent; name its source with --field "
                f"group=SOURCE; {self.listing()}"
            )
        return layout


def _is_in(batch: Batch, source: str) -> bool:
    parts = [source] if batch.has(source) else map(str.strip, source.split("+"))
    return all(
        batch.has(part)
        or any(each is not ABSENT and each is not None for each in at_path(batch, part))
        for part in parts
    )
