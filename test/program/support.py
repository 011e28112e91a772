"""Runs the built programs, which are in the directory that PROGRAMS names."""

import json
import os
import subprocess
import tempfile
import unittest
import uuid
from pathlib import Path

PROGRAMS = Path(os.environ["PROGRAMS"])
SAMPLE = Path(__file__).parents[2] / "examples" / "data" / "rollouts.jsonl"


def as_lines(rollouts):
    return "".join(json.dumps(rollout) + "\n" for rollout in rollouts)


def advantages(recipe, given, *options):
    """`given` is a list of rollouts, or a file's text or bytes."""
    text = as_lines(given) if isinstance(given, list) else given
    return subprocess.run(
        [PROGRAMS / "advantages", "--recipe", recipe, *options, "-"],
        input=text.encode() if isinstance(text, str) else text,
        capture_output=True,
        check=False,
    )


def flattened(values):
    if not isinstance(values, list):
        return [values]
    return [leaf for value in values for leaf in flattened(value)]


class ProgramTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.directory = Path(scratch.name)

    def file(self, rollouts):
        path = self.directory / f"{uuid.uuid4().hex}.jsonl"
        path.write_text(as_lines(rollouts))
        return path

    def results(self, recipe, given, *options, field="advantage"):
        done = advantages(recipe, given, *options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return [json.loads(line)[field] for line in done.stdout.splitlines()]

    def assert_near(self, got, wanted, within=1e-6):
        self.assertEqual([len(flattened(x)) for x in got], [len(flattened(x)) for x in wanted])
        for one, other in zip(flattened(got), flattened(wanted), strict=True):
            self.assertAlmostEqual(one, other, delta=within)

    def assert_refused(self, words, recipe, given, *options):
        with self.subTest(words):
            done = advantages(recipe, given, *options)
            self.assertGreater(done.returncode, 0)
            self.assertEqual(done.stdout, b"")
            self.assertIn(words, done.stderr.decode(errors="replace"))
