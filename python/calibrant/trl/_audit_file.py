"""Writes a run's rollouts as the JSON Lines that `calibrant audit` reads with no flags."""

import json
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def _listed(values: Any) -> list[Any]:
    if isinstance(values, list):
        return values
    return [None if math.isnan(value) else value for value in values.tolist()]


def _bytes_before(path: Path, step: int) -> int:
    """Of the whole lines of earlier steps."""
    size = 0
    with path.open("rb") as lines:
        for line in lines:
            if not line.endswith(b"\n") or json.loads(line)["step"] >= step:
                break
            size += len(line)
    return size


class AuditFile:
    """One call of `train` appends to it, after dropping the steps that this call takes again."""

    def __init__(self, path: Path, step: int) -> None:
        self._path, self._step = path, step
        #: How many groups each prompt has had in this step.
        self._groups: Counter[str] = Counter()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            try:
                file.truncate(_bytes_before(path, step))
            except (KeyError, TypeError, ValueError):
                raise ValueError(
                    f"{path} is not the file of an Audit, so it is not overwritten; give the Audit "
                    "another `file`"
                ) from None

    def append(
        self,
        step: int,
        prompts: Sequence[str],
        signals: Mapping[str, Any],
        fields: Mapping[str, Any],
    ) -> None:
        """`prompts` has each group's digest. An id recurs with its prompt, but not in one step."""
        if step != self._step:
            self._step, self._groups = step, Counter()
        ids = []
        for prompt in prompts:
            ids.append(f"{prompt}-{self._groups[prompt]}")
            self._groups[prompt] += 1
        scores = {name: _listed(values) for name, values in signals.items()}
        columns = {name: _listed(values) for name, values in fields.items()}
        size = len(columns["reward"]) // len(ids)
        rows = (
            {"step": step, "group": ids[row // size]}
            | ({"signals": {name: each[row] for name, each in scores.items()}} if scores else {})
            | {name: each[row] for name, each in columns.items()}
            for row in range(size * len(ids))
        )
        lines = "".join(f"{json.dumps(row, default=str)}\n" for row in rows).encode()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch()
        before = self._path.stat().st_size
        try:
            with self._path.open("ab") as file:
                file.write(lines)
        except OSError:  # a full disk may take half a line, which the next step's would join
            os.truncate(self._path, before)
            raise
