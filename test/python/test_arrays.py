"""What crosses into the extension: dtypes, strides, errors, threads, and no need of PyTorch."""

import subprocess
import sys
import threading
import time
import tracemalloc
from importlib.resources import files

import numpy as np
import pytest
import torch

import calibrant
from calibrant import advantage, calibrate, fit, recipes


@pytest.mark.parametrize(
    ("given", "wanted"), [("float64", "float64"), ("float32", "float32"), ("float16", "float32")]
)
def test_the_result_follows_the_precision(array, given, wanted):
    assert str(advantage.grpo(array([1, 0], given), 2).advantages.dtype).endswith(wanted)
    assert str(advantage.whiten(array([[1, 0]], given)).advantages.dtype).endswith(wanted)


def test_any_layout_gives_the_same_bits():
    rewards = np.random.default_rng(0).normal(size=(5, 70)).astype(np.float32)
    wanted = advantage.gae(rewards, rewards, gamma=0.9).advantages
    frozen = rewards.copy()
    frozen.flags.writeable = False
    reversed_twice = rewards[::-1, ::-1].copy()[::-1, ::-1]
    unaligned = np.frombuffer(b"x" + rewards.tobytes(), np.float32, offset=1).reshape(5, 70)
    tensor = torch.tensor(rewards.T.copy(), requires_grad=True).T
    for other in (frozen, reversed_twice, unaligned, rewards.astype(">f4"), tensor):
        assert np.array_equal(advantage.gae(other, other, gamma=0.9).advantages, wanted)


def test_strided_logits_are_not_copied():
    logits = np.zeros((4, 9, 50_000), np.float16)[:, :-1]
    tracemalloc.start()
    stats = calibrant.token_stats(logits, np.zeros((4, 8), int))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(stats.entropy, np.log(50_000), atol=2e-5)
    assert peak < logits.nbytes / 100


def test_other_threads_run_during_a_call():
    logits = np.broadcast_to(np.zeros(1_000_000, np.float32), (400, 1_000_000))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so only a release of the GIL lets this thread go on
    try:
        worker = threading.Thread(target=calibrant.token_stats, args=(logits, np.zeros(400, int)))
        worker.start()
        time.sleep(0.001)
        assert worker.is_alive()
        worker.join()
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    ("kind", "words", "action"),
    [
        (ValueError, r"reward, rollout 1: is \+inf", lambda: advantage.grpo([0, np.inf], 2)),
        (
            ValueError,
            "3 rollouts do not divide into groups of 2",
            lambda: advantage.grpo([0, 1, 2], 2),
        ),
        (
            ValueError,
            "reward has 2 rollouts, but the group index has 1",
            lambda: advantage.grpo([0, 1], ["a"]),
        ),
        (ValueError, "grpo::epsilon is -1", lambda: advantage.grpo([0, 1], 2, epsilon=-1)),
        (ValueError, r"reward has shape \[1, 2\]", lambda: advantage.grpo([[0, 1]], [0])),
        (ValueError, "reward is one number", lambda: advantage.grpo(1.0, 1)),
        (
            ValueError,
            "state is not an array of numbers with rows of one length",
            lambda: fit.ridge([[1], [1, 2]], [0, 1]),
        ),
        (
            ValueError,
            "offsets, entry 1: is not the number of tokens",
            lambda: advantage.whiten([1, 2], offsets=[0, 9]),
        ),
        (ValueError, "pooling is 'max'", lambda: recipes.rlpr([[0]], [[0]], 1, pooling="max")),
        (TypeError, "reward holds <U1", lambda: advantage.grpo(["1", "0"], 2)),
        (TypeError, "reward holds <U4", lambda: advantage.grpo(["7", None], 2)),
        (TypeError, "reward holds <U4", lambda: advantage.grpo(["yes", None], 2)),
        (TypeError, "reward is a masked array", lambda: advantage.grpo(np.ma.array([1, 0]), 2)),
        (TypeError, "all integers or all strings", lambda: advantage.grpo([1, 0], [1, "1"])),
        (TypeError, "groups holds torch.float32", lambda: advantage.grpo([1, 0], torch.zeros(2))),
        (TypeError, "groups is needed", lambda: advantage.grpo([1, 0], None)),
        (TypeError, "epsilon must be a number", lambda: advantage.grpo([1, 0], 2, epsilon="1")),
        (TypeError, "length is needed", lambda: advantage.opo([1, 0], 2, length=None)),
        (TypeError, "must be a CalibrationSet", lambda: calibrate.conformal([0.5], [0.1])),
        (TypeError, "not on meta", lambda: advantage.grpo(torch.zeros(2, device="meta"), 2)),
    ],
)
def test_bad_input_is_named(kind, words, action):
    with pytest.raises(kind, match=words):
        action()


def test_it_works_without_pytorch_and_ships_its_types(tmp_path):
    program = (
        "import sys; sys.modules['torch'] = None; import calibrant;"
        "print(calibrant.advantage.dr_grpo([1, 0], 2).advantages,"
        "calibrant.token_stats([[3]], [0]).logprob)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
        == b"[ 0.5 -0.5] [0.]\n"
    )
    assert {"py.typed", "_native.pyi"} <= {path.name for path in files("calibrant").iterdir()}


@pytest.mark.parametrize(("one", "other"), [(2**63, 5), (2**64 - 1, -1), (2**127, 2**127 + 1)])
def test_an_id_may_be_an_integer_of_any_size(one, other):
    result = advantage.dr_grpo([1, 4, 0, 0], [one, other, one, other])
    assert result.advantages.tolist() == [0.5, 2, -0.5, -2]
