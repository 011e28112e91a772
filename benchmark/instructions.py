"""Counts the instructions that each token pipeline takes for eight tokens, with Callgrind.

usage: instructions.py PROGRAM

Valgrind has no AVX-512, so on x86-64 these are the AVX2 loops.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

#: The jobs of the section run on one group of 8 x 4,096 tokens.
SECTION, VECTORS = "one_group", 4096


def counted(program: str, job: str) -> int:
    """The instructions of a warm call: the fewest of any."""
    with tempfile.TemporaryDirectory() as directory:
        tool = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={directory}/calls"]
        only = ["--toggle-collect=counted_call", "--dump-after=counted_call"]
        flags = [SECTION, f"--benchmark_filter=^{job}$", "--benchmark_min_time=0.0001"]
        subprocess.run([*tool, *only, program, *flags], check=True, capture_output=True)
        dumps = "".join(path.read_text() for path in Path(directory).glob("calls.*"))
    return min(map(int, re.findall(r"^totals: (\d+)", dumps, re.MULTILINE)))


def main(program: str) -> None:
    jobs = subprocess.check_output([program, SECTION, "--benchmark_list_tests"], text=True)
    print("| Job | Instructions for eight tokens |\n|---|--:|")
    for job in jobs.split():
        print(f"| {job.split('/')[1]} | {counted(program, job) / VECTORS:.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
