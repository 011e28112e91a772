"""--state: exact from call to call, and never lost to a failure."""

import math
import resource
import struct
import subprocess
import zlib

import pytest
from commands import COMMAND, judged_states, unlabelled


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


@pytest.fixture
def state(tmp_path):
    (tmp_path / "kept").mkdir()
    return tmp_path / "kept" / "state"


@pytest.fixture
def long_run(advantages, state):
    """A command whose results fill a pipe."""
    lines = advantages.file(step(*[0.5] * 2000))
    return [*COMMAND, "--recipe", "rlpr", "--state", state, lines]


def test_the_spread_filter_starts_at_the_eleventh_call(advantages, state):
    for _ in range(10):
        assert all(advantages("rlpr", step(0.7, 0.1), "--state", state, field="kept"))
    printed = advantages.printed("rlpr", step(0.21, 0.19), "--state", state)
    assert printed.field("kept") == [True, True, False, False]
    assert printed.field()[2:] == [0, 0]


def test_the_file_has_the_documented_format(advantages, state):
    state.write_bytes(spread_state(20, 0.25, 15, 0, 0))
    advantages("rlpr", step(0), "--state", state, "--set", "decay=0.5")
    assert state.read_bytes() == spread_state(21, 0.125, 16, 0, 0)


@pytest.mark.parametrize("form", ["state", "prediction"])
def test_a_saved_calibrator_gives_the_same_bits(advantages, state, form):
    calibration, lines = judged_states(200, 1), unlabelled(judged_states(16, 2, shift=0.3))
    settings = ["highest=2", "normalizer=binomial"]
    if form == "state":
        settings += ["scorer=ridge", "penalty=0.5", "seed=3"]
    for line in [*calibration, *lines] * (form == "prediction"):
        line["prediction"] = line.pop("state")[0]
    same = [f"--set={each}" for each in settings]
    fit = "--calibration", advantages.file(calibration), *same
    advantages("range", lines[:8], *fit, "--state", state)
    wanted = advantages("range", lines[8:], *fit)
    assert advantages("range", lines[8:], "--state", state) == wanted
    assert advantages("range", lines[8:], "--state", state, *same) == wanted
    for words, other in [("highest=2", "highest=1"), ("normalizer=binomial", "normalizer=none")]:
        advantages.refuses(
            f"was fitted with {words}", "range", lines, "--state", state, "--set", other
        )


def beside(state):
    """The files of its folder, but for the lock."""
    return [each for each in state.parent.iterdir() if each.suffix != ".calibrant-lock"]


def test_a_failure_leaves_the_file_as_it_was(advantages, state):
    good = spread_state(3, 0, 0, 0, 0)
    fit = "--calibration", advantages.file(judged_states(80, 1))
    for words, contents, recipe, lines, *options in [
        ("is truncated", good[:-3], "rlpr", step(0.5)),
        ("is damaged", good[:50] + b"x" + good[51:], "rlpr", step(0.5)),
        ("format version 2", spread_state(3, 0, 0, 0, 0, version=2), "rlpr", step(0.5)),
        ("cannot have been averaged", spread_state(3, 0, 9, 0, 0), "rlpr", step(0.5)),
        ("state: ", good + good, "rlpr", step(0.5)),
        ("state: ", b"", "rlpr", step(0.5)),
        ("not state saved by Calibrant", b"my notes", "range", judged_states(4, 2), *fit),
        ("a spread_state, not a range_judge", good, "range", judged_states(4, 2), *fit),
        ("reference_logprobs", good, "rlpr", step(2)),
    ]:
        state.write_bytes(contents)
        advantages.refuses(words, recipe, lines, "--state", state, *options)
        assert state.read_bytes() == contents
        assert beside(state) == [state]


def test_results_and_state_are_written_together_or_not_at_all(advantages, state, long_run):
    advantages.refuses("cannot write", "rlpr", step(0.5), "--state", state / "within")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(long_run, **pipes) as running:
        running.stdout.close()
        assert b"cannot write to standard output" in running.stderr.read()
    assert running.returncode == 1

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))

    done = subprocess.run(long_run, **pipes, preexec_fn=fill_the_disk, check=False)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"cannot write" in done.stderr
    assert beside(state) == []


def test_a_link_and_permissions_are_kept(advantages, state):
    real = state.with_name("real")
    real.write_bytes(spread_state(0, 0, 0, 0, 0))
    real.chmod(0o640)
    state.symlink_to("real")
    advantages("rlpr", step(0.5), "--state", state)
    assert real.read_bytes() == spread_state(1, 0, 0, 0, 0)
    assert real.stat().st_mode & 0o777 == 0o640


def test_a_kill_while_it_writes_leaves_the_old_state_whole(advantages, state, long_run):
    state.write_bytes(good := spread_state(3, 0, 0, 0, 0))
    with subprocess.Popen(long_run, stdout=subprocess.PIPE) as running:
        running.stdout.read(1)  # the new state is on disk, and the results fill the pipe
        running.kill()
    assert state.read_bytes() == good
    advantages("rlpr", step(0.5), "--state", state)
    assert state.read_bytes() == spread_state(4, 0, 0, 0, 0)


def test_runs_at_once_take_turns_and_lose_no_step(state, long_run):
    state.write_bytes(spread_state(1, 0, 0, 0, 0))
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(long_run, stdout=pipe, stderr=nowhere) as first:
        first.stdout.read(1)  # it has read the state, and now waits on the full pipe
        later = [subprocess.Popen(long_run, stdout=nowhere, stderr=pipe) for _ in range(3)]
        notices = [run.stderr.readline() for run in later]
        first.stdout.read()
    for run, notice in zip(later, notices, strict=True):
        run.communicate()
        assert b"waiting for another run" in notice
    assert state.read_bytes() == spread_state(5, 0, 0, 0, 0)
    assert beside(state) == [state]
