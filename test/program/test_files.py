"""Files as Python, pandas and Windows write them, and damaged ones."""

import json

from support import ProgramTest, as_lines

ROLLOUTS = [{"group": 1, "reward": 1}, {"group": 2, "reward": 5}, {"group": 1, "reward": 0}]
CLEAN = as_lines(ROLLOUTS)


class Files(ProgramTest):
    def test_these_read_like_a_clean_file(self):
        ignored = {"note": 'NaN, "-Infinity"] \\', "more": {"reward": [[{"group": float("inf")}]]}}
        for name, text in {
            "byte-order mark": "\ufeff" + CLEAN,
            "CRLF": CLEAN.replace("\n", "\r\n"),
            "blank lines": "\n" + CLEAN.replace("\n", "\n \t\n"),
            "no final newline": CLEAN.rstrip(),
            "array": json.dumps([line | ignored for line in ROLLOUTS]),
            "indented array": "\ufeff" + json.dumps(ROLLOUTS, indent=2).replace("\n", "\r\n"),
            "1.0 for an integer": CLEAN.replace('"group": 1,', '"group": 1.0,', 1),
            "booleans": CLEAN.replace(": 1}", ": true}").replace(": 0}", ": false}"),
            "unknown fields": as_lines([ignored | line for line in ROLLOUTS]),
            "a line across two pieces of the file": CLEAN.replace("}", f', "x": "{"é" * 20000}"}}'),
            "carriage returns alone": CLEAN.replace("\n", "\r"),
        }.items():
            with self.subTest(name):
                self.assertEqual(self.results("dr_grpo", text), [0.5, 0, -0.5])

    def test_long_integer_ids_stay_apart(self):
        for big in (2**53, 2**63, 2**80):
            lines = [{"group": big + i % 2, "reward": i} for i in range(4)]
            self.assertEqual(self.results("dr_grpo", lines), [-1, -1, 1, 1])

    def test_damaged_files_are_refused(self):
        for words, text in [
            ("holds no rollouts", "\n\n"),
            ("holds no rollouts", "[ ]"),
            ("line 3, at or after field reward: not valid JSON", CLEAN[:-2]),
            ("line 2: not valid JSON", CLEAN.replace("\n", "\n# a comment\n")),
            ("line 1, at or after field reward: not valid JSON", CLEAN.replace("\n", "")),
            ("line 1: holds a NUL byte", CLEAN.replace("\n", "\0")),
            ("line 4: is a number; expected a JSON object", CLEAN + "7"),
            ("the array never closes", json.dumps(ROLLOUTS)[:-1]),
            ("line 1, rollout 4: not valid JSON", json.dumps(ROLLOUTS)[:-1] + ",]"),
            ("line 2: there is more after the array", json.dumps(ROLLOUTS) + "\n[]"),
            ("save it as UTF-8", CLEAN.encode("utf-16")),
            ("number overflow", CLEAN.replace("5", "1e999")),
        ]:
            self.assert_refused(words, "grpo", text)

    def test_ambiguous_files_are_refused(self):
        for words, line in [
            ("group: 1 is a string here but a number on line 1", '{"group": "1"}'),
            ("group: is not exactly an integer", '{"group": 1.5}'),
            ("group: is not exactly an integer", '{"group": 9007199254740993.0}'),
            ("group: is null or NaN", '{"group": NaN}'),
            ("group: is a boolean", '{"group": true}'),
            ("group: is absent", '{"reward": 1}'),
            ("reward: appears twice", '{"group": 1, "reward": 1, "reward": 0}'),
        ]:
            self.assert_refused(f"line 5, {words}", "grpo", f"{CLEAN}\r\n{line}")

    def test_a_message_cannot_steer_the_terminal(self):
        self.assert_refused(r"field \x1b[2J\x9b:", "grpo", r'{"\u001b[2J\u009b": }')
        self.assert_refused(r"field a\u202eb:", "grpo", r'{"a\u202eb": }')
        self.assert_refused(r"no recipe named \x9b2J", b"\x9b2J", CLEAN)
