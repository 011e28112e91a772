"""The state files, pickles and checkpoints that each release stored open, with their values."""

import json
import math
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from datasets import Dataset
from tokenizers import Tokenizer, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import GRPOConfig

from calibrant import advantage, calibrate, filter, fit, judge, metrics, pipeline, reward, trl
from snippets import PINNED


def stored(release, name):
    return PINNED / release / "state" / name


def near(got, wanted):
    np.testing.assert_allclose(got, wanted, atol=1e-3)


def other_judge():
    """A judge that differs from the stored ones, which predict 0.25 and 0.75."""
    sides = [0, 1] * 20
    return fit.RangeJudge(range(40), sides, sides)


def opened(release, how, blank):
    """The release's objects: unpickled, or loaded into `blank` from the files of their kinds."""
    if how == "pickle":
        return pickle.loads(stored(release, "all.pickle").read_bytes())
    for kind, each in blank.items():
        each.load_state_dict({"state": stored(release, f"{kind}.state").read_bytes()})
    return blank.values()


@pytest.mark.parametrize("how", ["pickle", "state files"])
def test_the_objects_of_0_1(how):
    blank = {
        "spread_state": filter.SpreadSchedule(),
        "return_state": calibrate.ReturnScale(),
        "linear_model": fit.LinearModel([0]),
        "ratio_table": fit.count_ratio([0], [0]),
        "monotone_curve": fit.isotonic([0], [0]),
        "calibration_set": fit.CalibrationSet([0] * 20, [0] * 20),
        "range_judge": other_judge(),
        "online_probe": fit.OnlineProbe(1),
        "online_recalibration": fit.OnlineRecalibration(),
    }
    spread, scale, model, table, curve, scores, ranged, probe, line = opened("0.1", how, blank)
    near([spread.finished_steps, spread.threshold], [12, 0.354])
    near(scale([[2.0]]).token_rewards, [[2 / math.sqrt(2 / 3)]])
    near([*model([1]), *table([1, 7]), *curve([0.25])], [0.731, 2.333, 1, 0.25])
    near([len(scores), scores.cutoff(alpha=0.7)], [9, 3])
    near([*ranged.predictions([1]), *ranged.weights([0])], [0.75, 5.5 / 10.5])
    assert len(ranged.calibration) == 20
    near([*probe.model([1]), *line.score_then_learn([0.9], [None])], [0.25, 0.25])


@pytest.mark.parametrize("how", ["pickle", "state files"])
def test_the_objects_of_0_2(how):
    blank = {
        "budget": judge.Budget(share=0.5, seed=7, fade=0.9),
        "adaptive_level": calibrate.AdaptiveLevel(target=0.2, rate=0.05),
        "gaming_watch": metrics.GamingWatch(),
    }
    budget, level, watch = opened("0.2", how, blank)
    # Every label so far was 0.25, and the first of these scores awaits its label.
    near(budget.chance, [0.5, 0.5])
    near(budget.correct([0.25, 0.75], [0.25, None]).reward, [0.25, 0.25])
    near([budget.pick({"rating": [0.1, 0.2]}, 2).sum(), *budget.chance], [1, 0.5, 0.5])
    assert (budget.strength, list(budget.weights)) == (1, ["rating"])
    # Of two labels one was missed, which moved the level by 0.05 * 2 * (0.2 - 0.5).
    near([level.alpha, level.coverage], [0.17, 0.5])
    # The judge was exact at step 0, and overrated by 0.25 at step 1. It does so again here.
    truth = np.tile([0.0, 1.0], 40)
    seen = watch.record(0.5 + 0.5 * truth, truth, 2)
    near([seen.alarm_step, seen.since.value, seen.rise.value, seen.rise_from], [1, 1, 0.25, 1])


#: One group. Its third rollout needs a stand-in, and its last has only the covariate.
FOUR = {"tests": [1, 0, None, None], "judge": [8, 4, 7, None], "length": [120, 200, 280, 160]}


def check_the_budget_of_0_3(budget):
    near([budget.strength, *budget.chance], [0.066, 0.432, 0.353, 0.716, 0])
    corrected = budget.correct(FOUR, [0, None, None, None], groups=[5] * 4)
    near(corrected.reward, [-0.08, 0.049, 0.556, math.nan])


@pytest.mark.parametrize("how", ["pickle", "state files"])
def test_the_objects_of_0_3(how):
    """test/unit/pinned_state.cpp says where their values come from."""
    blank = {
        "mix": fit.Mix([0, 1] * 5, [0, 1] * 5, 2),
        "budget": judge.Budget(),
        "gaming_watch": metrics.GamingWatch(),
    }
    mix, budget, watch = opened("0.3", how, blank)
    near(mix.predictions(FOUR, 4), [0.925, 0.051, 0.638, math.nan])
    near([each.worth.value for each in mix.report.values()], [0.695, 0.739, -0.05])
    check_the_budget_of_0_3(budget)
    seen = watch.report
    assert seen.gamed
    near([seen.alarm_step, seen.worse_rise.value, seen.better_rise.value], [3, 0.4, 0])


def test_the_mix_that_the_audit_of_0_3_saved():
    """Of 100 wrong rollouts the tests passed 20, and of 100 right ones they failed 10."""
    mix = fit.Mix.load(stored("0.3", "audited.mix"))
    assert mix.missing == dict.fromkeys(["tests", "judge"], ("-1", "ERROR"))
    tests = mix.report["tests"]
    near([tests.false_passes.value, tests.false_failures.value], [0.2, 0.1])
    # As a mix gave them that Python had fitted on those rollouts, with None for each failure.
    rewards = mix.predictions({"tests": [1, 0, 1, -1], "judge": [8, 3, -1, -1]}, 4)
    near(rewards, [0.998, 0.002, 0.885, math.nan])


def restore(method, release):
    """Loads the method's checkpoint, and gives what the checkpoint holds."""
    saved = torch.load(stored(release, f"{type(method).__name__}.pt"), weights_only=True)["state"]
    before = method.state_dict()
    method.load_state_dict(saved)
    assert method.state_dict() != before
    return saved


def test_the_checkpoints_of_0_1():
    rlpr, ranged = trl.Rlpr(), trl.RangeGrpo(print, other_judge())
    for method in (rlpr, ranged):
        restore(method, "0.1")
    near([rlpr.schedule.threshold, *ranged.fitted.predictions([1])], [0.354, 0.75])


def test_the_checkpoints_of_0_2():
    taught = pipeline(reward.TeacherLogprob(), advantage.Reshaped(advantage.Grpo()))
    for method, key in [
        (trl.Trac(trl.Teacher(prompt="hint")), "pass_rates"),
        (trl.Composed(taught, teacher=trl.Teacher(prompt="hint")), "pass_rates"),
        (trl.Rlpr(), "baselines"),
        (trl.RangeGrpo(print, other_judge(), adapt=0.05), "level"),
    ]:
        before = method.state_dict().get(key)
        saved = restore(method, "0.2")
        assert before != saved[key] == method.state_dict()[key]


def test_a_pipelines_checkpoint_of_0_3():
    budget = judge.Budget()
    restore(trl.Composed(pipeline(reward.Outcome(), budget, advantage.DrGrpo())), "0.3")
    check_the_budget_of_0_3(budget)


def trainer(folder, steps, method, reward_funcs):
    """Each step has four rollouts."""
    words = Tokenizer(models.WordLevel({"_": 0, ".": 1, "a": 2}, unk_token="_"))
    sizes = {"vocab_size": 3, "n_positions": 8, "n_embd": 4, "n_layer": 1, "n_head": 1}
    config = GRPOConfig(
        str(folder),
        max_steps=steps,
        per_device_train_batch_size=4,
        num_generations=2,
        max_completion_length=2,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        report_to="none",
    )
    return trl.CalibrantTrainer(
        GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=1, eos_token_id=1)),
        reward_funcs,
        config,
        Dataset.from_dict({"prompt": ["a", "a"]}),
        processing_class=PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="_", eos_token="."
        ),
        method=method,
    )


@pytest.mark.parametrize(
    ("release", "name", "labels", "std"),
    [
        # The saved budget guesses 0.25, and the saved audit holds the 6 labels of three steps.
        ("0.2", "ActiveLabels", 8, 0),
        ("0.3", "ActiveLabels", 8, 0),
        # It saved no guess, so the four rewards are 0.5 where a label came, and 0 elsewhere.
        ("0.1", "LabelBudget", 2, 12**-0.5),
    ],
)
def test_active_labels_resume_on_several_functions(tmp_path, release, name, labels, std):

    def quarter(completions, **_):
        return [0.25] * len(completions)

    def half(completions, **_):
        return [0.5] * len(completions)

    trainer(tmp_path, 3, trl.Grpo(), quarter).train()
    shutil.copy(stored(release, f"{name}.pt"), tmp_path / "checkpoint-3" / "calibrant.pt")
    method = trl.ActiveLabels(quarter, share=0.5, covariates=["quarter"])
    resumed = trainer(tmp_path, 4, method, [half, quarter])
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-3"))
    logged = resumed.state.log_history[3]
    near([logged["calibrant/audit/labels"], logged["rewards/ActiveLabels/std"]], [labels, std])


#: Their rewards differ by less than the stored schedule's threshold, so the group is dropped.
REFERENCED = [{"reference_logprobs": [p], "baseline_logprobs": [-9]} for p in (-0.1, -0.2)]
#: The stored judges predict 0.25 and 0.75 for these.
SIDES = [{"state": [0]}, {"state": [1]}]


@pytest.mark.parametrize(
    ("release", "name", "flags", "rows", "wanted"),
    [
        ("0.1", "spread_state", "--recipe rlpr", REFERENCED, [0, 0]),
        ("0.1", "range_judge", "--recipe range --set alpha=0.5", SIDES, [-0.25, 0.25]),
        ("0.2", "range_with_level", "--recipe range --set adapt=0.05", SIDES, [-0.25, 0.25]),
    ],
)
def test_the_command_goes_on_from_a_state_file(release, name, flags, rows, wanted, tmp_path):
    state = shutil.copy(stored(release, f"{name}.state"), tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "calibrant", "advantages", *flags.split(), "--state", state, "-"],
        input="\n".join(json.dumps({"group": 0} | row) for row in rows),
        text=True,
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    near([json.loads(line)["advantage"] for line in done.stdout.splitlines()], wanted)
