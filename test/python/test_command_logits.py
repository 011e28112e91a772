"""TRAC from raw logits in safetensors files."""

import json
import math
import random
import struct

import pytest
from commands import near

VOCABULARY = 70
TOKENS = [[3, 69], [], [0, 5, 5]]
ENCODERS = {
    "F32": lambda value: struct.pack("<f", value),
    "F16": lambda value: struct.pack("<e", value),
    "BF16": lambda value: struct.pack("<f", value)[2:],
}


def random_logits(seed):
    """Eighths, which all three types hold exactly."""
    rng = random.Random(seed)
    return [[rng.randrange(-24, 24) / 8 for _ in range(VOCABULARY)] for _ in range(5)]


def safetensors(rows, dtype="F32", misaligned=False, name="logits", **changes):
    data = b"".join(ENCODERS.get(dtype, ENCODERS["F32"])(value) for row in rows for value in row)
    entry = {"dtype": dtype, "shape": [len(rows), VOCABULARY], "data_offsets": [0, len(data)]}
    header = json.dumps({name: entry | changes}).encode().ljust(128 + misaligned)
    return struct.pack("<Q", len(header)) + header + data


def with_tokens(tokens=TOKENS):
    return [
        {"group": 0, "reward": reward, "teacher_pass_rate": 1, "tokens": own}
        for reward, own in enumerate(tokens)
    ]


def log_softmax(row, temperature):
    total = math.log(sum(math.exp(value / temperature) for value in row))
    return [value / temperature - total for value in row]


def with_lists(student, teacher, temperature):
    own = iter(log_softmax(row, temperature) for row in student)
    taught = iter(log_softmax(row, temperature) for row in teacher)
    lines = with_tokens()
    for line in lines:
        rows = [(token, next(own), next(taught)) for token in line["tokens"]]
        line["logprobs"] = [mine[token] for token, mine, _ in rows]
        line["teacher_logprobs"] = [theirs[token] for token, _, theirs in rows]
        line["teacher_entropy"] = [-sum(math.exp(x) * x for x in theirs) for _, _, theirs in rows]
    return lines


@pytest.fixture
def files(tmp_path):
    def options(student, teacher):
        (tmp_path / "student").write_bytes(student)
        (tmp_path / "teacher").write_bytes(teacher)
        return [f"--{role}-logits={tmp_path / role}" for role in ("student", "teacher")]

    return options


@pytest.mark.parametrize("dtype", ENCODERS)
def test_logits_give_what_their_lists_give(advantages, files, dtype):
    student, teacher = random_logits(2), random_logits(4)
    wanted = advantages("trac", with_lists(student, teacher, 0.5), "--set=beta=1")
    assert abs(wanted[0][0] - wanted[0][1]) > 0.01, "the teacher must have a say"
    given = files(safetensors(student, dtype), safetensors(teacher, dtype, misaligned=True))
    near(advantages("trac", with_tokens(), "--set=beta=1", "--set=temperature=0.5", *given), wanted)


def test_two_widths_need_the_size_of_the_vocabulary(advantages, files):
    student, teacher = random_logits(2), random_logits(4)
    padded = safetensors([[*row, 0] for row in teacher], shape=[5, 71])
    given = files(safetensors(student), padded)
    advantages.refuses("--set vocabulary=70", "trac", with_tokens(), *given)
    advantages.refuses("--set vocabulary=70", "trac", with_tokens(), "--set=vocabulary=71", *given)
    got = advantages("trac", with_tokens(), "--set=vocabulary=70", *given)
    near(got, advantages("trac", with_lists(student, teacher, 1)))


def test_a_masked_token_may_be_anything(advantages, files):
    rows = random_logits(1)
    rows[0][0] = math.nan
    lines = with_tokens([[-100, 1], [], [0, None, 0]])
    lines[0]["mask"], lines[2]["mask"] = [0, 1], [1, 0, 1]
    got = advantages("trac", lines, *files(safetensors(rows), safetensors(rows)))
    near(got, [[0, -0.999999], [], [0.999999, 0, 0.999999]])


def test_bad_files_are_refused(advantages, files):
    rows = random_logits(1)
    good = safetensors(rows)
    for words, bad in [
        ("teacher: is truncated", b""),
        ("teacher: is truncated", good[:50]),
        ("teacher: is truncated", good[:-1]),
        ("not a safetensors file", b"plain text, and no tensor"),
        ("not a safetensors file", safetensors(rows, shape=[2**62, 4])),
        ("not a safetensors file", struct.pack("<Q", 1 << 20) + b"[" * (1 << 20)),
        ("longer than the limit of 4 MiB", struct.pack("<Q", (4 << 20) + 1)),
        ("no tensor named logits", safetensors(rows, name="scores")),
        ("dtype is I32", safetensors(rows, "I32")),
        ("shape is not [tokens, vocabulary]", safetensors(rows, shape=[1, 5, 70])),
        ("has 4 rows of logits, but the rollouts have 5 tokens", safetensors(rows[:4])),
        ("logits, row 2, column 0: is +inf", safetensors(rows[:2] + [[math.inf] * 70] * 3)),
    ]:
        advantages.refuses(words, "trac", with_tokens(), *files(good, bad))


def test_bad_tokens_and_options_are_refused(advantages, files):
    given = files(safetensors(random_logits(1)), safetensors(random_logits(2)))
    advantages.refuses("line 3, tokens[0]", "trac", with_tokens([[0, 0], [], [70] * 3]), *given)
    advantages.refuses("tokens[1]: is not an integer", "trac", with_tokens([[0, 0.5]]), *given)
    advantages.refuses("requires --teacher-logits", "trac", with_tokens(), given[0])
