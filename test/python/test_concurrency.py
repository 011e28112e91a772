"""Calls from several threads at once, and after a fork."""

import multiprocessing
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
