"""Past each stated limit the program refuses, within a cap on its memory. At the limit it works."""

import contextlib
import json
import resource
import struct
import subprocess

from support import PROGRAMS, ProgramTest
from test_logits import random_logits, safetensors, with_tokens

MIB = 1 << 20
LINE = b'{"group": 1, "reward": 1, "x": %s}\n'


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (600 * MIB, 600 * MIB))


def fields(count):
    return json.dumps({"group": 1, "reward": 1} | dict.fromkeys(range(count - 2), 0))


class Limits(ProgramTest):
    def capped(self, *arguments, start=b"", repeated=b""):
        """What it says of standard input that never ends."""
        program = PROGRAMS / "advantages"
        if b"__asan_init" in program.read_bytes():
            self.skipTest("AddressSanitizer needs terabytes of addresses")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(
            [program, *arguments], bufsize=0, preexec_fn=cap_memory, **pipes
        ) as running:
            with contextlib.suppress(BrokenPipeError):
                running.stdin.write(start)
                while repeated:
                    running.stdin.write(repeated * 65536)
            printed, said = running.communicate()
        self.assertEqual((running.returncode, printed), (1, b""))
        return said.decode()

    def test_endless_input_is_refused(self):
        for words, start, repeated in [
            ("line 2: is longer than the limit of 128 MiB", LINE % b"0" + b'{"x": "', b"a"),
            ("rollout 1: is longer than the limit of 128 MiB", b'[{"x": [', b"1,\n"),
            ("line 1: is nested deeper than the limit of 1000", b'{"x": ', b"["),
            ("UTF-16, UTF-32 or binary", b"", b"\0"),
            ("out of memory", b"", LINE % b"0"),
        ]:
            said = self.capped("--recipe", "grpo", "-", start=start, repeated=repeated)
            self.assertIn(words, said)

    def test_a_huge_file_of_another_kind_is_not_read_as_state(self):
        other = self.directory / "model.bin"
        with other.open("wb") as sparse:
            sparse.truncate(2000 * MIB)
        said = self.capped("--recipe", "rlpr", "--state", other, "-", start=LINE % b"0")
        self.assertIn("not state saved by Calibrant", said)

    def test_nesting_and_fields(self):
        self.assertEqual(self.results("grpo", LINE % (b"[" * 999 + b"]" * 999)), [0])
        self.assertEqual(self.results("grpo", LINE % (b'"\\"' + b"[" * 2000 + b'"')), [0])
        self.assert_refused("nested deeper", "grpo", LINE % (b"[" * 1000 + b"]" * 1000))
        self.assertEqual(self.results("grpo", fields(10_000)), [0])
        self.assert_refused("more fields than the limit of 10000", "grpo", fields(10_001))

    def test_a_group_that_is_compared_in_pairs(self):
        lines = b'{"group":1}\n' * 65_537
        words = "line 65537, group: has more rollouts than the limit of 65536"
        self.assert_refused(words, "trac", lines)

    def test_a_tensor_header(self):
        good = self.directory / "good"
        good.write_bytes(safetensors(random_logits(0)))
        for words, header in [
            ("longer than the limit of 4 MiB", b" " * (4 * MIB + 1)),
            ("nested deeper than the limit of 1000", b"[" * MIB),
        ]:
            bad = self.directory / "bad"
            bad.write_bytes(struct.pack("<Q", len(header)) + header)
            options = "--student-logits", good, "--teacher-logits", bad
            self.assert_refused(words, "trac", with_tokens(), *options)

    def test_a_message_quotes_only_the_start_of_a_long_name(self):
        self.assert_refused(f"field {'é' * 40}...: not valid JSON", "grpo", f'{{"{"é" * 999}": }}')
