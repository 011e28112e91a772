"""Calls from several threads at once, after a fork, and under a signal."""

import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import calibrant


def returns(seed):
    """Large enough for the back end's own threads. Whole numbers add up exactly."""
    rewards = np.random.default_rng(seed).integers(0, 4, (64, 4096)).astype(np.float32)
    got = calibrant.advantage.discounted_return(rewards).advantages
    np.testing.assert_array_equal(got, rewards[:, ::-1].cumsum(axis=1)[:, ::-1])


def test_threads():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(returns, range(32)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_after_a_call():
    returns(0)
    child = multiprocessing.get_context("fork").Process(target=returns, args=(1,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    returns(2)


def compare_a_huge_group():
    lower = np.linspace(0, 0.5, 150_000)
    calibrant.advantage.pairwise(lower, lower + 0.1, len(lower))


def fit_many_labels():
    scores = np.random.default_rng(0).random((16, 100_000))
    calibrant.fit.Mix(dict(zip("abcdefghijklmnop", scores, strict=True)), scores[0].round(), 8)


@pytest.mark.parametrize("long_call", [compare_a_huge_group, fit_many_labels])
def test_a_signal_stops_a_long_call(long_call):
    """A call that took no notice would see the signals of all its duration as one, at its end."""
    seen = []

    def handler(*_):
        seen.append(calibrant.advantage.dr_grpo([1, 3], 2).advantages.tolist())
        if len(seen) == 4:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            long_call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert seen[:4] == [[-1, 1]] * 4
    returns(3)
