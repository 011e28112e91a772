"""TRAC from raw logits in safetensors files."""

import json
import math
import random
import struct

from support import ProgramTest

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


class RawLogits(ProgramTest):
    def files(self, student, teacher):
        options = []
        for role, content in (("student", student), ("teacher", teacher)):
            (self.directory / role).write_bytes(content)
            options += [f"--{role}-logits", self.directory / role]
        return options

    def test_logits_give_what_their_lists_give(self):
        student, teacher = random_logits(2), random_logits(4)
        wanted = self.results("trac", with_lists(student, teacher, 0.5), "--set", "beta=1")
        self.assertGreater(abs(wanted[0][0] - wanted[0][1]), 0.01, "the teacher must have a say")
        for dtype in ENCODERS:
            files = self.files(safetensors(student, dtype), safetensors(teacher, dtype, True))
            options = ["--set", "beta=1", "--set", "temperature=0.5", *files]
            self.assert_near(self.results("trac", with_tokens(), *options), wanted)

    def test_a_masked_token_may_be_anything(self):
        rows = random_logits(1)
        rows[0][0] = math.nan
        lines = with_tokens([[-100, 1], [], [0, 0, 0]])
        lines[0]["mask"] = [0, 1]
        got = self.results("trac", lines, *self.files(safetensors(rows), safetensors(rows)))
        self.assert_near(got, [[0, -0.999999], [], [0.999999] * 3])

    def test_bad_files_are_refused(self):
        rows = random_logits(1)
        good = safetensors(rows)
        for words, bad in [
            ("teacher: the file is truncated before its header", b""),
            ("truncated inside its header", good[:50]),
            ("truncated: it has 1399 bytes of data, and needs 1400", good[:-1]),
            ("not a safetensors file", b"plain text, and no tensor"),
            ("no tensor named logits", safetensors(rows, name="scores")),
            ("dtype is I32", safetensors(rows, "I32")),
            ("shape is not [tokens, vocabulary]", safetensors(rows, shape=[1, 5, 70])),
            ("shape does not match", safetensors(rows, shape=[2**62, 4])),
            ("has 4 rows of logits, but the rollouts have 5 tokens", safetensors(rows[:4])),
            ("logits, row 2, column 0: is +inf", safetensors(rows[:2] + [[math.inf] * 70] * 3)),
        ]:
            self.assert_refused(words, "trac", with_tokens(), *self.files(good, bad))

    def test_bad_tokens_and_options_are_refused(self):
        files = self.files(safetensors(random_logits(1)), safetensors(random_logits(2)))
        self.assert_refused(
            "line 3, tokens[0]", "trac", with_tokens([[0, 0], [], [70] * 3]), *files
        )
        self.assert_refused("tokens[1]: is not an integer", "trac", with_tokens([[0, 0.5]]), *files)
        self.assert_refused("--teacher-logits", "trac", with_tokens(), *files[:2])
        self.assert_refused("does not take --student-logits", "grpo", with_tokens(), *files)
