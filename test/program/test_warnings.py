"""What has no effect, or looks like a mistake, is named on standard error."""

import json
import re
from pathlib import Path

from support import ProgramTest, advantages
from test_logits import random_logits, safetensors, with_tokens
from test_state import step

PAIR = [{"group": 0, "reward": reward} for reward in (0, 1)]


def taught(teacher):
    tokens = {"logprobs": [-0.1, -4, -0.2, -3], "teacher_logprobs": teacher}
    return [line | tokens | {"teacher_entropy": [0] * 4, "teacher_pass_rate": 1} for line in PAIR]


class Warnings(ProgramTest):
    def assert_warned(self, names, recipe, given, *options):
        done = advantages(recipe, given, *options)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(re.findall(r"warning: (\w+)", done.stderr.decode()), names)

    def test_groups_of_one(self):
        self.assert_warned([], "grpo", PAIR)
        self.assert_warned(["lone_groups"], "grpo", [{"group": i, "reward": 1} for i in "abc"])

    def test_a_teacher_out_of_line(self):
        self.assert_warned([], "trac", taught([-0.1, -4, -0.2, -3]))
        self.assert_warned(["shifted_tokens"], "trac", taught([-2, -0.1, -4, -0.2]))
        self.assert_refused("teacher_logprobs", "trac", taught([0.9, 0.2, 0.1, 0.5]))

    def test_a_real_teacher_out_of_line(self):
        sample = Path(__file__).parents[2] / "examples/data/rollouts.jsonl"
        lines = [json.loads(line) for line in sample.read_text().splitlines()]
        for by, warned in [(0, []), (1, ["shifted_tokens"]), (-1, ["shifted_tokens"])]:
            moved = [
                line | {"teacher_logprobs": (own := line["teacher_logprobs"])[by:] + own[:by]}
                for line in lines
            ]
            self.assert_warned(warned, "trac", moved)
            self.assert_warned(warned, "trac", moved[:32])

    def test_logits_of_two_widths(self):
        wider = [[*row, 0] for row in random_logits(1)]
        (self.directory / "student").write_bytes(safetensors(random_logits(1)))
        (self.directory / "teacher").write_bytes(safetensors(wider, shape=[5, 71]))
        files = [f"--{role}-logits={self.directory / role}" for role in ("student", "teacher")]
        self.assert_warned(["vocabularies_differ"], "trac", with_tokens(), *files)

    def test_settings_and_fields_that_this_run_does_not_read(self):
        self.assert_warned([], "rlpr", step(0.5))
        self.assert_warned(["unused_settings"], "rlpr", step(0.5), "--set", "decay=0.5")
        bounded = [line | {"lower": 0, "upper": 1} for line in PAIR]
        self.assert_warned([], "range", bounded)
        self.assert_warned(["unused_settings"], "range", bounded, "--set", "alpha=0.2")
        self.assert_warned(["unused_columns"], "grpo", [line | {"episode": 1} for line in PAIR])
        self.assert_warned(["unused_columns"], "range", [line | {"label": 1} for line in bounded])
        masked = [line | {"reference_mask": [1]} for line in step(0.5)]
        self.assert_warned(["unused_columns"], "rlpr", masked)
