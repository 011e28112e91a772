"""seeds.py TARGET DIRECTORY: writes valid inputs, from which a fuzzer starts."""

import json
import math
import random
import struct
import sys
from pathlib import Path


def rollouts():
    def line(i):
        lists = "logprobs teacher_logprobs reference_logprobs baseline_logprobs"
        return {
            "group": i // 2 or "a",
            "reward": [1, 0.0, None, True][i],
            **{name: [-1, -0.5] for name in lists.split()},
            **{name: [0.5, 1] for name in ("teacher_entropy", "progress", "safe")},
            **dict.fromkeys(("teacher_pass_rate", "lower", "upper", "judge", "value"), 0.5),
            "mask": [1, 0],
            "format_ok": 1,
            "episode": i,
            "id": i % 2,
            "parent": 0 if i % 2 else None,
            "other": [math.nan, {"x": -math.inf}],
        }

    lines = [line(i) for i in range(4)]
    for recipe in range(10):
        yield bytes([recipe, 200]) + "\r\n".join(map(json.dumps, lines)).encode()
        yield bytes([recipe, 0]) + json.dumps(lines[:2]).encode()


def tensor():
    for dtype, width in (("F32", 4), ("F16", 2), ("BF16", 2)):
        entry = {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, 6 * width]}
        header = json.dumps({"__metadata__": {"a": "b"}, "logits": entry}).encode()
        yield struct.pack("<Q", len(header)) + header + bytes(range(6 * width))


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
