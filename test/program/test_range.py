"""The range recipe in its three forms."""

import math
import random

from support import ProgramTest, advantages


def judged(count, seed, shift=0.0):
    """A simulated judge, whose second feature says how noisy its first is."""
    rng = random.Random(seed)
    lines = []
    for i in range(count):
        reward, noise = rng.random(), 1 if rng.random() < 0.15 + shift else 0.2
        state = [reward + 0.3 * noise * rng.uniform(-1, 1), noise]
        lines.append({"group": f"{seed}-{i // 4}", "state": state, "reward": reward})
    return lines


def unlabelled(lines):
    return [{"group": line["group"], "state": line["state"]} for line in lines]


class Range(ProgramTest):
    def errors(self, *errors, weights=None):
        lines = [{"prediction": 0.5, "reward": 0.5 + error} for error in errors]
        for line, weight in zip(lines, weights or [], strict=False):
            line["weight"] = weight
        return "--calibration", self.file(lines)

    def test_given_bounds_beside_labels(self):
        lines = [
            {"group": 1, "reward": 0.1},
            {"group": 1, "reward": 0.4, "lower": 0, "upper": 1},
            {"group": 1, "reward": None, "lower": 0.6, "upper": 1},
            {"group": 1, "lower": None, "upper": None},
        ]
        self.assert_near(self.results("range", lines), [-0.177778, 0.055556, 0.122222, 0])
        self.assertEqual(self.results("range", lines, field="lower"), [0.1, 0.4, 0.6, None])
        wide = self.results("range", lines, "--set", "reference_width=1e9")
        self.assert_near(wide, [-0.333333, -0.033333, 0.366667, 0])

    def test_given_weights_are_not_capped(self):
        options = *self.errors(0.05, -0.1, 0.15, weights=[1, 1, 2]), "--set", "alpha=0.2"
        lines = [{"group": 0, "prediction": 0.1}, {"group": 0, "prediction": 0.5, "weight": 4}]
        self.assert_near(self.results("range", lines, *options, field="lower"), [0.01, 0])
        self.assert_near(self.results("range", lines, *options, field="upper"), [0.19, 1])
        pair = (0.1 - 0.5) / (1 + 1.18 / 0.2) / 2
        self.assert_near(self.results("range", lines, *options), [pair, -pair])

    def test_labels_correct_the_level_from_call_to_call(self):
        state = "--state", self.directory / "state"
        fit = *self.errors(*[k / 1000 for k in range(1, 100)]), "--set", "adapt=0.02"
        lines = [{"group": 0, "prediction": 0.5}, {"group": 0, "prediction": 0.5, "reward": 0}]
        # Each miss takes 0.02 * 0.9 from alpha, and the cutoff is the score at 1 - alpha.
        for options, upper in [(fit, 0.59), ((), 0.592), ((), 0.594), (("--set", "adapt=0"), 0.59)]:
            got = self.results("range", lines, *state, *options, field="upper")
            self.assert_near(got, [upper, 0])
        self.assert_refused("adapt needs --state", "range", lines, *fit)

    def test_wide_intervals_are_said_to_teach_little(self):
        lines = [{"group": 0, "reward": 1}, {"group": 0, "reward": 0}]
        lines += [{"group": 1, "lower": 0, "upper": 0.8}, {"group": 1, "lower": 0.2, "upper": 1}]
        self.assertIn(b"advantages 2.2% the size", advantages("range", lines).stderr)

    def test_too_little_calibration_says_how_much_is_needed(self):
        done = advantages("range", [{"group": 0, "prediction": 0.5}], *self.errors(*[0.1] * 8))
        self.assertEqual(done.stdout, b'{"lower":0.0,"upper":1.0,"advantage":0.0}\n')
        self.assertIn(b"needs 9 calibration rollouts, and there are 8", done.stderr)

    def test_states_cover_under_a_shift_only_with_a_target_that_shows_it(self):
        test = judged(2000, 1, shift=0.4)
        calibration = "--calibration", self.file(judged(4000, 2))

        def coverage(*options):
            bounds = [
                self.results("range", unlabelled(test), *calibration, *options, field=name)
                for name in ("lower", "upper")
            ]
            inside = [a <= line["reward"] <= b for a, b, line in zip(*bounds, test, strict=True)]
            return sum(inside) / len(test)

        self.assertLess(coverage("--target", self.file(judged(1000, 3))), 0.85)
        self.assertGreater(coverage("--target", self.file(judged(1000, 3, shift=0.4))), 0.87)
        self.assertGreater(coverage(), 0.87)
        done = advantages("range", unlabelled(test), *calibration)
        self.assertIn(b"from the file's own states", done.stderr)

    def test_the_split_ignores_the_order_of_lines(self):
        lines, test = judged(200, 4), unlabelled(judged(8, 5))
        forwards, backwards = (
            self.results("range", test, "--calibration", self.file(order))
            for order in (lines, lines[::-1])
        )
        self.assert_near(forwards, backwards, within=1e-9)

    def test_bad_input(self):
        one = [{"group": 0, "prediction": 0.5}]
        fitted = "--calibration", self.file(judged(40, 6))
        ragged = [
            {"group": 0, "reward": 1},
            {"group": 0, "state": [1, 2]},
            {"group": 0, "state": [1]},
        ]
        for words, lines, options in [
            ("line 1, lower: is above upper", [{"group": 0, "lower": 1, "upper": 0}], []),
            ("line 1, upper: is absent", [{"group": 0, "lower": 1}], []),
            ("line 1, reward: is outside the reward range", [{"group": 0, "reward": 2}], []),
            ("need --calibration", one, []),
            ("alpha is 1", one, [*self.errors(0), "--set", "alpha=1"]),
            (".jsonl, line 2, reward: is outside", one, self.errors(0, 0.6)),
            (".jsonl, line 2, weight: is out of range", one, self.errors(0, 0, weights=[1, -1])),
            (".jsonl, line 1, weight: is NaN", one, self.errors(0, weights=[math.nan])),
            ("weights are all zero", one, self.errors(0, weights=[0])),
            ("the calibration set is empty", one, self.errors(math.nan)),
            ("holds no rollouts", one, self.errors()),
            ("line 1, weight: is NaN", [{**one[0], "weight": None}], self.errors(0)),
            ("line 3, state: has 1 features, but the first state has 2", ragged, fitted),
            ("line 1, state: has 1 features, but the fit has 2", ragged[2:], fitted),
            ("line 1, state[1]: is NaN", [{"group": 0, "state": [1, None]}], fitted),
            ("line 1, state: is absent", one, fitted),
            ("--target is for lines with a state", one, [*self.errors(0), "--target", fitted[1]]),
        ]:
            self.assert_refused(words, "range", lines, *options)
