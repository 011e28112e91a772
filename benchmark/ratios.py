"""Tables of ratios, from the JSON of the benchmarks program.

ratios.py run PROGRAM [SECTION | FLAG]...
ratios.py table FILE.json
ratios.py compare OLD NEW [SECTION | FLAG]...    each is a FILE.json or a PROGRAM

A job's name starts with its section; --benchmark_list_tests lists them.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

BEST = "best_ms:"
# With these, the user wants Google Benchmark's own output.
OWN_OUTPUT = re.compile(
    r"--help|--benchmark_(format=.*|out_format=(?!json).*"
    r"|(list_tests|report_aggregates_only)(=[1ty].*)?)"
)


@dataclass
class Job:
    subject: str
    yardstick: str
    best_ms: dict[str, float] = field(default_factory=dict)

    def ratio(self, contender: str) -> float:
        return self.best_ms[contender] / self.best_ms[self.yardstick]


@dataclass
class Run:
    setting: str
    jobs: dict[str, Job] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def read(path: Path) -> Run:
    """Each contender's best time, over all repetitions."""
    try:
        saved = json.loads(path.read_bytes())
        context = saved["context"]
        run = Run(f"{context['calibrant_threads']} threads, {context['calibrant_isa']}")
        for row in saved["benchmarks"]:
            name = row["run_name"].removesuffix("/manual_time")
            if row.get("error_occurred"):
                run.failures[name] = row["error_message"]
            elif row["run_type"] == "iteration":
                job = run.jobs.setdefault(name, Job(*row["label"].split(" against ")))
                for key, ms in row.items():
                    if key.startswith(BEST):
                        contender = key.removeprefix(BEST)
                        job.best_ms[contender] = min(ms, job.best_ms.get(contender, ms))
    except (ValueError, KeyError, TypeError) as error:
        sys.exit(f"{path} is not the JSON of Calibrant's benchmarks: {error!r}")
    if not run.jobs and not run.failures:
        sys.exit(f"{path} has no single runs; the table cannot be made from aggregates only")
    return run


def measure(program: Path, arguments: list[str]) -> Run:
    """The program's own report goes to standard error, to show its progress."""
    with tempfile.TemporaryDirectory() as directory:
        # The last flag counts, so the user's file replaces the temporary one.
        usual = os.environ.get("BENCHMARK_OUT") or f"{directory}/run.json"
        flags = [f"--benchmark_out={usual}", *arguments]
        out = [flag for flag in flags if flag.startswith("--benchmark_out=")][-1]
        path = Path(out.partition("=")[2])
        before = path.stat().st_mtime_ns if path.exists() else None
        status = subprocess.run([program.resolve(), *flags], stdout=sys.stderr).returncode
        written = path.exists() and path.stat().st_size and path.stat().st_mtime_ns != before
        if status not in (0, 1) or not written:
            sys.exit(f"{program} saved no results, and ended with status {status}")
        return read(path)


def print_table(header: list[str], rows: list[list[str]], text_columns: int) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * w if i < text_columns else "-" * (w - 1) + ":" for i, w in enumerate(widths)]
    for row in (header, rule, *rows):
        cells = (
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("|", " | ".join(cells), "|")


def table(run: Run) -> None:
    print(f"{run.setting}, the best of several shuffled turns\n")
    rows = []
    for name, job in run.jobs.items():
        for code in dict.fromkeys([job.yardstick, job.subject, *job.best_ms]):
            shown = name if code == job.yardstick else ""
            rows.append([shown, code, f"{job.best_ms[code]:.2f}", f"{job.ratio(code):.2f}"])
    print_table(["Job", "Code", "ms", "Ratio"], rows, 2)


def compare(old: Run, new: Run) -> None:
    """The change is of the ratio, which a busy machine moves less than it moves the time."""
    print(f"Old: {old.setting}. New: {new.setting}.\n")
    rows = []
    for name in old.jobs | new.jobs:
        jobs = [run.jobs.get(name) for run in (old, new)]
        times = [f"{job.best_ms[job.subject]:.2f}" if job else "" for job in jobs]
        ratios = [job.ratio(job.subject) if job else None for job in jobs]
        change = f"{ratios[1] / ratios[0] - 1:+.0%}" if ratios[0] and ratios[1] else ""
        rows.append([name, *times, *(f"{r:.2f}" if r else "" for r in ratios), change])
    print_table(["Job", "Old ms", "New ms", "Old ratio", "New ratio", "Change"], rows, 1)


def main(arguments: list[str]) -> None:
    match arguments:
        case ["run", program, *flags]:
            if {"-h", "--help"} & set(flags):
                print(__doc__, flush=True)
                flags = ["--help"]
            if any(map(OWN_OUTPUT.fullmatch, flags)):
                os.execv(program, [program, *flags])
            runs = [measure(Path(program), flags)]
            table(runs[0])
        case ["table", file]:
            runs = [read(Path(file))]
            table(runs[0])
        case ["compare", old, new, *flags]:
            is_program = {name: not name.lower().endswith(".json") for name in (old, new)}
            saves = any(flag.startswith("--benchmark_out=") for flag in flags)
            if all(is_program.values()) and (saves or os.environ.get("BENCHMARK_OUT")):
                sys.exit("two programs cannot share one --benchmark_out; save each run first")
            if own := [flag for flag in flags if OWN_OUTPUT.fullmatch(flag)]:
                sys.exit(f"{own[0]} leaves nothing to compare")
            if flags and not any(is_program.values()):
                sys.exit("sections and flags are for programs, but both runs are saved files")
            runs = [
                measure(Path(name), flags) if is_program[name] else read(Path(name))
                for name in (old, new)
            ]
            compare(*runs)
        case _:
            sys.exit(__doc__)
    if failures := [f"{name} failed: {why}" for run in runs for name, why in run.failures.items()]:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
