"""commands.py ADVANTAGES: the first example's compile time, and the program's growth."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
Command = Sequence[str | Path]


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
    ratios = f"{other_time / time:.1f} | {memory:.0f} | {other_memory / memory:.1f}"
    print(f"| {job} | {time:.2f} | {ratios} |", flush=True)


def write(path: Path, lines: int, group: int, tokens: int) -> Path:
    lists = {"logprobs": "LOW", "teacher_logprobs": "LOW", "teacher_entropy": "HIGH"}
    low, high = ("[" + ",".join([number] * tokens) + "]" for number in ("-0.12345", "0.123456"))
    with path.open("w") as file:
        for i in range(lines):
            line = {"group": i // group, "reward": i % 2, "teacher_pass_rate": 1} | lists
            print(json.dumps(line).replace('"LOW"', low).replace('"HIGH"', high), file=file)
    return path


def main(program: str, folder: Path) -> None:
    print("| Against the usual | Its seconds | Time | Its MiB | Memory |\n|---|--:|--:|--:|--:|")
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
    for job, recipe, usual, larger in [
        ("Ten times the lines: 10,240 of 512 tokens", "trac", (1024, 8, 512), (10240, 8, 512)),
        ("Ten times the length: 16 of 327,680 tokens", "trac", (16, 8, 32768), (16, 8, 327680)),
        ("Ten times the group: GRPO on 200,000", "grpo", (20000, 20000, 0), (200000, 200000, 0)),
        ("Ten times the group: TRAC on 65,000", "trac", (6500, 6500, 1), (65000, 65000, 1)),
    ]:
        run = [program, "--recipe", recipe]
        compare(
            job,
            [*run, write(folder / "usual", *usual)],
            [*run, write(folder / "larger", *larger)],
            2,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
