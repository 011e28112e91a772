"""Several files as one input, with each wanted field taken from where it lies."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .batch import ABSENT, Batch, Picked
from .fields import (
    TEXTS,
    TURNS,
    Field,
    at_path,
    is_missing,
    is_number,
    is_score,
    path_steps,
    sources_in,
    taken_from,
)
from .sources import batches_of, files_of, name_of
from .trl_log import TrlLog
from .writers import NAMES, OWN, Layout, layout_of

_PADDING = "of padding, left out"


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
    #: Each rollout's position in the whole input, from 0. Rows that are left out keep theirs.
    numbers: Sequence[int]
    #: Whether each run failed, if any did.
    failed: Sequence[bool] = ()

    def values(self, name: str) -> list[Any]:
        values = (self.moved.get(name) or taken_from(name, name, self.batch)).read(self.batch)
        if not (self.failed and is_score(name)) or name in TURNS:
            return values
        return [None if lost else own for own, lost in zip(values, self.failed, strict=True)]

    def texts(self, name: str) -> list[str]:
        """One of `TEXTS`, with a chat as one text. It is empty where a row has none."""
        source = next(filter(self.batch.has, TEXTS[name]), name)
        return (self.moved.get(name) or taken_from(name, source, self.batch)).read(self.batch)


def _side_by_side(batch: Batch, sources: Sequence[str]) -> Picked:
    """Each row is a group, whose scores are lists."""
    sizes = []
    for row, lists in enumerate(zip(*(at_path(batch, each) for each in sources), strict=True)):
        found = {len(each) if type(each) is list else -1 for each in lists if not is_missing(each)}
        if len(found) > 1 or -1 in found:
            raise ValueError(
                f"{batch.places[row]}, {' and '.join(sources)}: expected lists of one length, "
                "since this file has a group on each line"
            )
        sizes.append(max(found, default=1))
    return Picked(batch, range(len(sizes)), sizes)


class Reader:
    """Iterate once. `notes` then says what was taken for what."""

    def __init__(
        self,
        given: Sequence[str],
        wanted: Collection[str],
        mapping: Mapping[str, str],
        *,
        strict: bool = True,
        missing: Collection[str] = (),
    ) -> None:
        """Unless `strict`, a file may lack a group, or a source that is named.

        A score that is one of `missing` is read as null.
        """
        self.files, self._left_out = files_of(given)
        self._wanted, self._mapping, self._strict = wanted, mapping, strict
        self._sources = [part for source in mapping.values() for part in sources_in(source)]
        self._missing: set[Any] = set(missing)
        for text in missing:
            with suppress(ValueError):
                self._missing.add(float(text))
        self._total = 0
        #: For each group, what its rows must have in common.
        self._shared: dict[Any, int] = {}
        self._unchecked_sum = False
        self._unseen = {name: source for name, source in mapping.items() if strict}
        self._taken_for: dict[str, dict[str, None]] = {}
        self._counts: Counter[str] = Counter()
        self._empty: list[str] = []
        self._lacking: list[str] = []
        self._key = Batch.key
        self.writer = ""
        self.fields: list[str] = []
        #: Wanted fields whose values go unused, so that a guess at them is not told or checked.
        self.unused: Collection[str] = ()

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
            if name in self._mapping or name not in (*TEXTS, "id", "length", *self.unused)
        ]
        taken = "; ".join(f"{name} is {self.source_of(name)}" for name in shown)
        writer = "" if self.writer == OWN else f", as {self.writer} writes"
        notes = [f"read {files}{writer}: {taken}"] * (count > 1 or bool(self._taken_for))
        if self._unchecked_sum:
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
        self._key, before = ahead[0].key, self._total - self._counts[_PADDING]
        layout, lists = self._layout_of(ahead[0], name_of(path))
        batches = (_side_by_side(each, lists) if lists else each for each in chain(ahead, batches))
        if layout.writer == "TRL":
            batches = iter(self._settle_trl(layout, list(batches)))
        for batch in batches:
            unseen = {name: each for name, each in unseen.items() if not _is_in(batch, each)}
            yield from self._rollouts(name_of(path), batch, layout)
        self._empty += [name_of(path)] * (self._total - self._counts[_PADDING] == before)
        self._unseen = {name: each for name, each in unseen.items() if name in self._unseen}
        self._lacking += [f"{name_of(path)} has no {each}" for each in unseen.values()]

    def _explain(self, batch: Batch, layout: Layout) -> None:
        """Tells the batch what its scores mean, and counts those that mean a failure."""
        missing, counted = {*self._missing, *layout.missing}, set()

        def meaning_of(source: str, value: Any) -> Any:
            if type(value) is list:
                return [meaning_of(source, each) for each in value]
            plain = layout.meaning(value) if layout.meaning else value
            for form in (value.strip() if type(value) is str else value, plain):
                if type(form) in (int, float, str) and form in missing:
                    self._counts[f"with {form} for {source}, which is missing"] += (
                        source not in counted
                    )
                    return None
            return plain

        def meaning(source: str, values: list[Any]) -> list[Any]:
            values = [meaning_of(source, each) for each in values]
            counted.add(source)
            return values

        if batch.meaning is None and (missing or layout.meaning):
            batch.meaning = meaning

    def _rollouts(self, file: str, batch: Batch, layout: Layout) -> Iterator[Rows]:
        numbers: Sequence[int] = range(self._total, self._total + len(batch.places))
        self._total += len(numbers)
        if layout.padding and any(padding := layout.padding.read(batch)):
            self._counts[_PADDING] += sum(padding)
            batch = Picked(batch, [row for row, flag in enumerate(padding) if not flag])
            numbers = batch.pick(numbers)
        self._explain(batch, layout)
        failed = []
        if layout.failed:
            failed = layout.failed.read(batch)
            self._counts[f"with {layout.failed.source}, whose scores are missing"] += sum(failed)
        rows = Rows(file, batch, layout.fields, numbers, failed if any(failed) else ())
        if layout.shared and "group" in self._wanted and "group" not in self._mapping:
            self._check_groups(rows, layout.shared)
        yield from [rows] * bool(numbers)

    def _check_groups(self, rows: Rows, shared: Field) -> None:
        groups = zip(rows.values("group"), rows.batch.ids("step"), strict=True)
        for row, (group, text) in enumerate(zip(groups, shared.read(rows.batch), strict=True)):
            if text and self._shared.setdefault(repr(group), hash(text)) != hash(text):
                raise ValueError(
                    f"{rows.batch.places[row]}: has the {self.source_of('group')} of an earlier "
                    f"row, but another {shared.source}; name the group with --field group=SOURCE, "
                    "in which A+B joins two fields"
                )

    def _settle_trl(self, layout: Layout, batches: list[Batch]) -> list[Batch]:
        for batch in batches:
            self._explain(batch, layout)
        log, fields = TrlLog(batches), layout.fields
        terms = fields["reward"].terms if "reward" in fields else ()
        guessed = "reward" not in (*self._mapping, *self.unused)
        if log.has_advantages:
            log.check(terms, guessed=guessed)
        elif terms[1:] and guessed:
            self._unchecked_sum = True
        if "group" in fields and "group" not in self._mapping:
            fields["group"] = log.group(fields["group"])
        if terms[1:]:
            fields["reward"] = log.reward(fields["reward"])
        return batches

    def _lists(self, first: Batch, fields: Mapping[str, Field]) -> list[str]:
        """The sources of the scores, if each row holds those of a whole group."""
        lists, others = [], []
        for name in filter(is_score, self._wanted):
            terms = fields[name].terms if name in fields else [name]
            for source in (each if first.has(each) else sources_in(each)[0] for each in terms):
                values = (
                    [] if name in TURNS else list(filterfalse(is_missing, at_path(first, source)))
                )
                is_lists = values and all(type(each) is list for each in values)
                if is_lists and any(map(is_number, chain.from_iterable(values))):
                    lists.append(source)
                elif name == "reward" and _is_in(first, source):
                    others.append(source)
        return lists and lists + others

    def _layout_of(self, first: Batch, file: str) -> tuple[Layout, list[str]]:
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
        if lists := self._lists(first, layout.fields):
            line = Field("line", lambda batch: [f"{file}, {place}" for place in batch.places])
            # Lists on the lines of one group would be a rollout's own, as its reward's terms are.
            layout.shared = line._replace(source=f"list in {lists[0]}")
            if "group" not in layout.fields and not first.has("group"):
                layout.fields["group"] = line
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
        return layout, lists


def _is_in(batch: Batch, source: str) -> bool:
    return batch.has(source) or all(
        batch.has(part)
        or any(each is not ABSENT and each is not None for each in at_path(batch, part))
        for part in sources_in(source)
    )
