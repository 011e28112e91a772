"""Each recipe's worked values, settings and refusals."""

import json
import math
import statistics
import subprocess

from support import PROGRAMS, SAMPLE, ProgramTest, advantages


def rewarded(*rewards):
    return [{"group": 0, "reward": reward} for reward in rewards]


def taught(**second):
    common = {"group": "p", "teacher_pass_rate": 0.75}
    right = {"logprobs": [-1, -2], "teacher_logprobs": [-0.5, -1], "teacher_entropy": [0, 1]}
    wrong = {"logprobs": [-0.5, -0.5], "teacher_logprobs": [-0.5, -8], "teacher_entropy": [0.5, 0]}
    return [common | right | {"reward": 1}, common | wrong | {"reward": 0} | second]


def referenced(**both):
    common = {"group": 1, "baseline_logprobs": [math.log(0.3), math.log(0.1)]} | both
    return [
        {"reference_logprobs": [math.log(p) for p in probabilities]} | common
        for probabilities in ([0.9, 0.5], [0.2, 0.1])
    ]


class Outcomes(ProgramTest):
    def test_worked_values(self):
        lines = rewarded(1, 0, 0, 0)
        self.assert_near(self.results("grpo", lines), [1.499997] + [-0.499999] * 3)
        self.assert_near(self.results("grpo", lines, "--set", "epsilon=0.5"), [0.75] + [-0.25] * 3)
        self.assert_near(self.results("dr_grpo", lines), [0.75] + [-0.25] * 3)
        self.assert_near(self.results("rloo", lines), [1] + [-1 / 3] * 3)

    def test_groups_need_not_be_adjacent(self):
        lines = [{"group": g, "reward": r} for g, r in zip("babab", [5, 0, 5, 2, 5], strict=True)]
        self.assertEqual(self.results("dr_grpo", lines), [0, -1, 0, 1, 0])

    def test_floats_read_back_exactly(self):
        value = 0.1 + 0.2
        self.assertEqual(self.results("dr_grpo", rewarded(value, 0)), [value / 2, -value / 2])

    def test_null_nan_and_absent_rewards_are_missing(self):
        lines = [*rewarded(-1, -0.5, None, math.nan), {"group": 0}]
        self.assert_near(self.results("grpo", lines), [-0.707105, 0.707105, 0, 0, 0])
        self.assertIn(b"missing_rewards 0.6", advantages("grpo", lines).stderr)

    def test_refusals(self):
        self.assert_refused("line 2, reward: is -inf", "grpo", rewarded(1, -math.inf))
        self.assert_refused("line 2, reward: is a string", "grpo", rewarded(1, "0"))
        self.assert_refused("reward: is absent, here and on every", "grpo", [{"group": 0}])
        self.assert_refused("no recipe named ppo", "ppo", rewarded(1))
        for words, assignment in [
            ("no such setting; it has epsilon", "beta=1"),
            ("expected KEY=VALUE", "epsilon"),
            ("not a number", "epsilon=1,5"),
            ("epsilon is -1", "epsilon=-1"),
        ]:
            self.assert_refused(words, "grpo", rewarded(1), "--set", assignment)


class Trac(ProgramTest):
    def test_worked_values(self):
        wanted = [[0.744606, 0.734697], [-0.707106, -1.082106]]
        self.assert_near(self.results("trac", taught()), wanted)
        self.assert_near(self.results("trac", taught(teacher_logprobs=[-0.5, -math.inf])), wanted)
        plain = [[0.707106] * 2, [-0.707106] * 2]
        self.assert_near(self.results("trac", taught(), "--set", "beta=0"), plain)

    def test_masked_and_unscored_tokens(self):
        masked = taught(mask=[False, 2.0], logprobs=[None, -0.5])
        self.assert_near(self.results("trac", masked)[1], [0, -1.082106])
        unscored = taught(teacher_logprobs=[-0.5, None], teacher_entropy=[0.5, None])
        self.assert_near(self.results("trac", unscored)[1], [-0.707106, -0.707106])
        empty = taught(logprobs=[], teacher_logprobs=[], teacher_entropy=[])
        self.assertEqual(self.results("trac", empty)[1], [])

    def test_refusals(self):
        for words, change in [
            ("teacher_entropy: has 1 values, but logprobs has 2", {"teacher_entropy": [0]}),
            ("logprobs[1]: is NaN", {"logprobs": [0, None]}),
            ("logprobs[1]: is a list", {"logprobs": [0, [0]]}),
            ("teacher_logprobs[0]: is +inf", {"teacher_logprobs": [math.inf, 0]}),
            ("mask[1]: is not true, false or a whole number from 0", {"mask": [1, 0.5]}),
            ("teacher_pass_rate: differs from line 1", {"teacher_pass_rate": 0.5}),
        ]:
            self.assert_refused(f"line 2, {words}", "trac", taught(**change))
        self.assert_refused("only to raw logits", "trac", taught(), "--set", "temperature=2")


class Rlpr(ProgramTest):
    def test_worked_values(self):
        lines = referenced(format_ok=True)
        self.assert_near(self.results("rlpr", lines, field="reward"), [0.55, 0.1])
        self.assert_near(self.results("rlpr", lines), [0.707105, -0.707105])
        self.assertIs(self.results("rlpr", lines, field="kept")[0], True)
        self.assert_near(self.results("rlpr", referenced(), field="reward"), [0.5, 0])

    def test_a_filtered_group_gets_zero(self):
        options = ("--set", "threshold=0.4")
        self.assertEqual(self.results("rlpr", referenced(), *options), [0, 0])
        self.assertEqual(self.results("rlpr", referenced(), *options, field="kept"), [False] * 2)

    def test_refusals(self):
        empty = referenced(reference_logprobs=[], baseline_logprobs=[])
        self.assert_refused("line 1, reference_logprobs: is empty", "rlpr", empty)
        mixed = referenced(format_ok=1) + referenced()
        self.assert_refused("line 3, format_ok: is absent", "rlpr", mixed)


class ShippedSample(ProgramTest):
    def test_grpo_matches_the_statistics_module(self):
        lines = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
        wanted = []
        for line in lines:
            group = [other["reward"] for other in lines if other["group"] == line["group"]]
            spread = statistics.stdev(group) + 1e-6
            wanted.append((line["reward"] - statistics.mean(group)) / spread)
        self.assert_near(self.results("grpo", SAMPLE.read_text()), wanted, 1e-12)
        self.assertLess(SAMPLE.stat().st_size, 300_000)

    def test_the_demo_shows_credit_and_trust(self):
        shown = subprocess.check_output([PROGRAMS / "demo", SAMPLE], text=True)
        self.assertRegex(shown, r"\n +15 +\d of 8( +[01]\.\d\d){4}\n")
        self.assertRegex(shown, r"right \+\d\.\d\d .*\w\[\+0\.\d\d\]")
        self.assertRegex(shown, r"\n  RLPR +\d+ of (\d+)\n  the mix +\d+ of \1\n$")

    def test_help_lists_recipes_fields_and_settings(self):
        shown = advantages("grpo", "", "--help").stdout.decode()
        for word in ("dr_grpo", "rloo", "teacher_pass_rate", "beta=0.1", "baseline_logprobs"):
            self.assertIn(word, shown)
