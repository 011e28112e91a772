"""commands.py CALIBRANT [OTHER]: the first example's compile time, and the command's growth.

With OTHER, the `calibrant` of another release, it only compares the two on the same files.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
Command = Sequence[str | Path]
#: The recipe, and the lines, the group's size and the tokens of a usual file and a larger one.
JOBS = {
    "Lines: 10,240 of 512 tokens, for TRAC": ("trac", (1024, 8, 512), (10240, 8, 512)),
    "Length: 16 lines of 327,680 tokens": ("trac", (16, 8, 32768), (16, 8, 327680)),
    "Group: 200,000, for GRPO": ("grpo", (20000, 20000, 0), (200000, 200000, 0)),
    "Group: 65,000, for TRAC": ("trac", (6500, 6500, 1), (65000, 65000, 1)),
}


def cost(command: Command) -> tuple[float, float]:
    """Seconds of processor time, and peak MiB."""
    running = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, used = os.wait4(running.pid, 0)
    running.returncode = os.waitstatus_to_exitcode(status)
    if running.returncode != 0:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def compare(job: str, first: Command, second: Command, turns: int) -> None:
    rounds = [(cost(first), cost(second)) for _ in range(turns)]
    (time, memory), (other_time, other_memory) = map(min, zip(*rounds, strict=True))
    ratios = f"{other_time / time:.2f} | {memory:.0f} | {other_memory / memory:.2f}"
    print(f"| {job} | {time:.2f} | {ratios} |", flush=True)


def write(path: Path, lines: int, group: int, tokens: int) -> Path:
    lists = {"logprobs": "LOW", "teacher_logprobs": "LOW", "teacher_entropy": "HIGH"}
    low, high = ("[" + ",".join([number] * tokens) + "]" for number in ("-0.12345", "0.123456"))
    with path.open("w") as file:
        for i in range(lines):
            line = {"group": i // group, "reward": i % 2, "teacher_pass_rate": 1} | lists
            print(json.dumps(line).replace('"LOW"', low).replace('"HIGH"', high), file=file)
    return path


def compile_time(folder: Path) -> None:
    plain = folder / "plain.cpp"
    plain.write_text(
        "".join(f"#include <{name}>\n" for name in ("vector", "thread", "algorithm", "cmath"))
    )
    build = [
        os.environ.get("CXX", "g++"),
        "-std=c++20",
        "-O2",
        f"-I{ROOT}/include",
        "-c",
        "-o",
        os.devnull,
    ]
    example = ROOT / "examples" / "first_pipeline.cpp"
    compare(
        "Compiling the first example, against four headers", [*build, plain], [*build, example], 7
    )


def main(folder: Path, program: str, other: str = "") -> None:
    against = "the other release" if other else "a tenth of the size"
    print(f"| Against {against} | Its seconds | Time | Its MiB | Memory |\n|---|--:|--:|--:|--:|")
    if not other:
        compile_time(folder)
    for job, (recipe, usual, larger) in JOBS.items():
        words, file = ["advantages", "--recipe", recipe], write(folder / "larger", *larger)
        first: Command = [other, *words, file]
        if not other:
            first = [program, *words, write(folder / "usual", *usual)]
        compare(job, first, [program, *words, file], 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
