"""`calibrant audit` of three signals on a million rows, against only parsing the file in Python."""

import csv
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import csv as arrow_csv
from pyarrow import parquet

ROWS, JUDGES = 1_000_000, ("a", "b", "c")


def rows() -> pyarrow.Table:
    rng, number = np.random.default_rng(0), np.arange(ROWS)
    truth = rng.random(ROWS) < 0.5
    scores = (0.3 + 0.4 * truth + rng.normal(0, 0.2, (len(JUDGES), ROWS))).clip(0, 1).round(4)
    return pyarrow.table(
        {
            "group": number // 8,
            "step": number // 1024,
            **dict(zip(JUDGES, scores, strict=True)),
            "reward": pyarrow.array(truth * 1.0, mask=rng.random(ROWS) > 0.25),
            "length": rng.integers(50, 900, ROWS),
        }
    )


def processor_time(work: Callable[[Path], object], path: Path) -> float:
    start = sum(os.times()[:4])
    work(path)
    return sum(os.times()[:4]) - start


def audit(path: Path) -> None:
    words = ["audit", str(path), *(f"--judge={name}" for name in JUDGES)]
    subprocess.run([sys.executable, "-m", "calibrant", *words], check=True, capture_output=True)


PARSERS: dict[str, Callable[[Path], object]] = {
    "jsonl": lambda path: list(map(json.loads, path.read_text().splitlines())),
    "csv": lambda path: list(csv.DictReader(path.read_text().splitlines())),
    "parquet": lambda path: parquet.read_table(path).to_pylist(),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        table, stem = rows(), Path(folder, "rows")
        stem.with_suffix(".jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
        arrow_csv.write_csv(table, stem.with_suffix(".csv"))
        parquet.write_table(table, stem.with_suffix(".parquet"))
        print("| File | Parsing, s | The audit, s | Ratio |\n|---|--:|--:|--:|")
        for kind, parse in PARSERS.items():
            plain, whole = (
                processor_time(each, stem.with_suffix(f".{kind}")) for each in (parse, audit)
            )
            print(f"| {kind} | {plain:.1f} | {whole:.1f} | {whole / plain:.1f} |")
