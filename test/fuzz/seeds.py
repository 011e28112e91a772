"""seeds.py TARGET DIRECTORY: writes valid inputs, from which a fuzzer starts."""

import random
import sys
from pathlib import Path


def state():
    for path in sorted(Path(__file__).parents[1].glob("pinned/*/state/*.state")):
        yield path.read_bytes()


def batch():
    dice = random.Random(0)
    for _ in range(60):
        yield bytes(dice.randrange(200) for _ in range(400))


if __name__ == "__main__":
    for number, seed in enumerate(globals()[sys.argv[1]]()):
        Path(sys.argv[2], f"seed-{number}").write_bytes(seed)
