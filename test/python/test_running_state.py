"""Running state goes through state_dict, pickle and torch.save, and resumes exactly."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from calibrant import calibrate, filter, fit, recipes


def data(step):
    rng = np.random.default_rng(step)
    states = rng.random((64, 2)) + 0.1 * step
    return states, (rng.random(64) < states[:, 0]).astype(float)


def use_schedule(schedule, step):
    schedule.record(filter.spread(data(step)[1], 4, threshold=schedule.threshold))
    schedule.finish_step()
    return schedule.threshold


def use_judge(judge, step):
    states = data(step)[0]
    result = recipes.range_grpo(
        judge.predictions(states), 4, calibration=judge.calibration, weight=judge.weights(states)
    )
    judge.refresh(states)
    return result.diagnostics["effective_sample_size"]


KINDS = {
    "schedule": (lambda: filter.SpreadSchedule(ignored_steps=0, starting_steps=1), use_schedule),
    "judge": (lambda: fit.RangeJudge(np.arange(64) // 4, *data(0)), use_judge),
    "scale": (
        lambda: calibrate.ReturnScale(gamma=0.5),
        lambda scale, step: scale(data(step)[0]).token_rewards,
    ),
    "probe": (lambda: fit.OnlineProbe(2), lambda probe, step: probe.score_then_learn(*data(step))),
    "line": (
        fit.OnlineRecalibration,
        lambda line, step: line.score_then_learn(data(step)[0][:, 0] / 2, data(step)[1]),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_resumes_exactly(kind):
    make, use = KINDS[kind]
    unbroken, loaded = make(), make()
    use(unbroken, 1)
    pickled = pickle.loads(pickle.dumps(unbroken))
    file = io.BytesIO()
    torch.save(unbroken.state_dict(), file)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    wanted = use(unbroken, 2)
    assert np.array_equal(use(pickled, 2), wanted)
    assert np.array_equal(use(loaded, 2), wanted)
    assert not np.array_equal(use(make(), 2), wanted)


def test_damaged_state_is_refused_and_changes_nothing():
    schedule = filter.SpreadSchedule()
    schedule.finish_step()
    with pytest.raises(ValueError, match="truncated"):
        schedule.load_state_dict({"state": schedule.state_dict()["state"][:-1]})
    with pytest.raises(ValueError, match="a return_state, not a spread_state"):
        schedule.load_state_dict(calibrate.ReturnScale().state_dict())
    assert schedule.finished_steps == 1


def test_state_that_a_daemon_thread_holds_at_exit_prints_nothing(tmp_path):
    program = """
import threading, time, calibrant
schedule = calibrant.filter.SpreadSchedule()
threading.Thread(target=lambda held: time.sleep(60), args=[schedule], daemon=True).start()
"""
    ended = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert ended.stderr == ""
