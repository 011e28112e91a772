"""--state: exact from call to call, and never lost to a failure."""

import functools
import math
import resource
import signal
import struct
import subprocess
import zlib

from support import PROGRAMS, ProgramTest, advantages, as_lines
from test_range import judged, unlabelled


def spread_state(*members, version=1):
    """A file written from the format's description."""
    body = struct.pack("<Q12sqdqdd", 12, b"spread_state", *members)
    head = b"CALIBRNT" + struct.pack("<QQ", version, len(body) + 32)
    return head + body + struct.pack("<Q", zlib.crc32(head + body))


def step(*gaps):
    return [
        {"group": i, "reference_logprobs": [math.log(0.1 + gain)], "baseline_logprobs": [-math.inf]}
        for i, gap in enumerate(gaps)
        for gain in (0, gap)
    ]


class State(ProgramTest):
    def setUp(self):
        super().setUp()
        self.state = self.directory / "state"
        self.option = "--state", self.state

    def test_the_spread_filter_starts_at_the_eleventh_call(self):
        for _ in range(10):
            self.assertTrue(all(self.results("rlpr", step(0.7, 0.1), *self.option, field="kept")))
        saved = self.state.read_bytes()
        kept = self.results("rlpr", step(0.21, 0.19), *self.option, field="kept")
        self.assertEqual(kept, [True, True, False, False])
        self.state.write_bytes(saved)
        self.assertEqual(self.results("rlpr", step(0.21, 0.19), *self.option)[2:], [0, 0])

    def test_the_file_has_the_documented_format(self):
        self.state.write_bytes(spread_state(20, 0.25, 15, 0, 0))
        self.results("rlpr", step(0), *self.option, "--set", "decay=0.5")
        self.assertEqual(self.state.read_bytes(), spread_state(21, 0.125, 16, 0, 0))

    def test_a_saved_calibrator_gives_the_same_bits(self):
        by_state = judged(200, 1), unlabelled(judged(16, 2, shift=0.3))
        by_prediction = [
            [{**line, "state": None, "prediction": line["state"][0]} for line in lines]
            for lines in by_state
        ]
        for calibration, lines in (by_state, by_prediction):
            self.state.unlink(missing_ok=True)
            fit = "--calibration", self.file(calibration)
            self.results("range", lines[:8], *fit, *self.option)
            resumed = self.results("range", lines[8:], *self.option)
            self.assertEqual(resumed, self.results("range", lines[8:], *fit))
            self.assert_refused(
                "was fitted with highest=1", "range", lines, *self.option, "--set", "highest=5"
            )

    def test_a_failure_leaves_the_file_as_it_was(self):
        good = spread_state(3, 0, 0, 0, 0)
        fit = "--calibration", self.file(judged(40, 1))
        for words, contents, recipe, lines, *options in [
            ("is truncated", good[:-3], "rlpr", step(0.5)),
            ("is damaged", good[:50] + b"x" + good[51:], "rlpr", step(0.5)),
            ("format version 2", spread_state(3, 0, 0, 0, 0, version=2), "rlpr", step(0.5)),
            ("cannot have been averaged", spread_state(3, 0, 9, 0, 0), "rlpr", step(0.5)),
            ("not state saved by Calibrant", b"my notes", "range", judged(4, 2), *fit),
            ("a spread_state, not a range_judge", good, "range", judged(4, 2), *fit),
            ("reference_logprobs", good, "rlpr", step(2)),
            ("does not take --state", good, "grpo", judged(4, 2)),
        ]:
            self.state.write_bytes(contents)
            self.assert_refused(words, recipe, lines, *self.option, *options)
            self.assertEqual(self.state.read_bytes(), contents)

    def test_results_and_state_are_written_together_or_not_at_all(self):
        self.assert_refused("cannot write", "rlpr", step(0.5), "--state", self.state / "within")
        with open("/dev/full", "wb") as full:  # noqa: PTH123
            command = [PROGRAMS / "advantages", "--recipe", "rlpr", *self.option, "-"]
            done = subprocess.run(
                command,
                input=as_lines(step(0.5)).encode(),
                stdout=full,
                stderr=subprocess.PIPE,
                check=False,
            )
        self.assertIn(b"cannot write to standard output", done.stderr)
        self.assertEqual(list(self.directory.iterdir()), [])

    def test_a_link_and_permissions_are_kept(self):
        real = self.directory / "real"
        real.write_bytes(spread_state(0, 0, 0, 0, 0))
        real.chmod(0o640)
        self.state.symlink_to("real")
        self.assertEqual(advantages("rlpr", step(0.5), *self.option).returncode, 0)
        self.assertEqual(real.read_bytes(), spread_state(1, 0, 0, 0, 0))
        self.assertEqual(real.stat().st_mode & 0o777, 0o640)

    def test_a_kill_while_it_writes_leaves_the_old_state_whole(self):
        good = spread_state(3, 0, 0, 0, 0)
        self.state.write_bytes(good)
        lines = self.file(step(*[0.5] * 2000))
        command = [PROGRAMS / "advantages", "--recipe", "rlpr", *self.option, lines]
        for size in (0, 40):  # the kernel kills it at this byte of the new state
            limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))
            done = subprocess.run(command, capture_output=True, preexec_fn=limit, check=False)
            self.assertEqual(done.returncode, -signal.SIGXFSZ)
            self.assertEqual(self.state.read_bytes(), good)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
            running.stdout.read(1)  # the new state is on disk, and the results fill the pipe
            running.kill()
        self.assertEqual(self.state.read_bytes(), good)
        self.results("rlpr", step(0.5), *self.option)
        self.assertEqual(self.state.read_bytes(), spread_state(4, 0, 0, 0, 0))

    def test_runs_at_once_take_turns_and_lose_no_step(self):
        self.state.write_bytes(spread_state(1, 0, 0, 0, 0))
        lines = self.file(step(*[0.5] * 2000))
        command = [PROGRAMS / "advantages", "--recipe", "rlpr", *self.option, lines]
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(command, stdout=pipe, stderr=nowhere) as first:
            first.stdout.read(1)  # it has read the state, and now waits on the full pipe
            later = [subprocess.Popen(command, stdout=nowhere, stderr=pipe) for _ in range(3)]
            notices = [run.stderr.readline() for run in later]
            first.stdout.read()
        for run, notice in zip(later, notices, strict=True):
            run.communicate()
            self.assertIn(b"waiting for another run", notice)
        self.assertEqual(self.state.read_bytes(), spread_state(5, 0, 0, 0, 0))
        self.assertEqual(set(self.directory.iterdir()), {self.state, lines})
