"""A user of release 0.1. PROGRAMS names the directory of the advantages program."""

import json
import math
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import torch

import calibrant
from calibrant import advantage, calibrate, filter, fit, judge, metrics, recipes, reward, tree, trl

STATE = Path(__file__).parent / "state"


def near(got, wanted):
    np.testing.assert_allclose(got, wanted, atol=1e-3)


def use_stages():
    result = advantage.grpo([1, 0, None, 1], ["a", "a", "a", "b"])
    near(result.advantages, [0.707, -0.707, 0, 0])
    near([result.diagnostics["missing_rewards"], result.counts["flat_groups"]], [0.25, 2])
    near(advantage.gae([[0, 1]], [[1, 2]], gamma=0.5, lam=0.5).returns, [[0.75, 1]])
    near(filter.rewards_differ([1, 0, 1, 1], 2).kept, [1, 1, 0, 0])
    near(reward.teacher_logprob([[-1, -1]], [[-2, -9]]).token_rewards, [[-1, -5]])
    reply = reward.judge_reply("yes_no", option_probabilities=[[0.2, 0.2]])
    near([reply.reward, reply.confidence], [[0.5], [0]])
    bounds = reward.partial_score([[0.25, 0.5]])
    near([bounds.lower, bounds.upper], [[0.5], [0.75]])
    near(recipes.rlpr([[0], [-math.inf]], [[-math.inf]] * 2, 2).reward, [1, 0])
    near(metrics.calibration([0.9, 0.1], [1, 1]).brier, 0.41)
    near(judge.cut_windows([[0, 0, 1]], 2).turn_end, [2, 3])
    search = tree.Search()
    search.finish(search.expand(tree.TOP, [tree.Verdict(0.5), tree.Verdict(0.2)])[0], 1)
    near(advantage.siblings(groups=2, **search.columns()).advantages, [0.707, -0.707])

    logits = torch.tensor([[0, math.log(3)]], requires_grad=True)
    stats = calibrant.token_stats(logits, torch.tensor([0]))
    stats.logprob.sum().backward()
    near(
        [stats.logprob.item(), stats.entropy.item(), *logits.grad[0]], [-1.386, 0.562, 0.75, -0.75]
    )
    assert isinstance(calibrant.has_cuda, bool)


def use_saved(spread, scale, model, table, curve, scores, ranged, probe, recalibration):
    near([spread.finished_steps, spread.threshold], [12, 0.354])
    near(scale([[2.0]]).token_rewards, [[2 / math.sqrt(2 / 3)]])
    near([*model([1]), *table([1, 7]), *curve([0.25])], [0.731, 2.333, 1, 0.25])
    near([len(scores), scores.cutoff(alpha=0.7)], [9, 3])
    near(
        [*ranged.predictions([1]), *ranged.weights([0]), len(ranged.calibration)],
        [0.75, 5.5 / 10.5, 20],
    )
    near([*probe.model([1]), *recalibration.score_then_learn([0.9], [None])], [0.25, 0.25])


def use_state():
    with (STATE / "all.pickle").open("rb") as pickled:
        use_saved(*pickle.load(pickled))
    blank = {
        "spread_state": filter.SpreadSchedule(),
        "return_state": calibrate.ReturnScale(),
        "linear_model": fit.LinearModel([0]),
        "ratio_table": fit.count_ratio([0], [0]),
        "monotone_curve": fit.isotonic([0], [0]),
        "calibration_set": fit.CalibrationSet([0], [0]),
        "range_judge": fit.RangeJudge([0, 1], [0, 1], [0, 1]),
        "online_probe": fit.OnlineProbe(1),
        "online_recalibration": fit.OnlineRecalibration(),
    }
    for kind, each in blank.items():
        each.load_state_dict({"state": (STATE / f"{kind}.state").read_bytes()})
    use_saved(*blank.values())

    methods = [
        trl.Rlpr(),
        trl.LabelBudget(print),
        trl.RangeGrpo(print, fit.RangeJudge([0, 1], [0, 1], [0, 1])),
    ]
    for method in methods:
        saved = torch.load(STATE / f"{type(method).__name__}.pt", weights_only=True)
        before = method.state_dict()
        method.load_state_dict(saved["state"])
        assert method.state_dict() != before
    near([methods[0].schedule.threshold, *methods[2].fitted.predictions([1])], [0.354, 0.75])


def run(recipe, lines, settings, *flags):
    command = [Path(os.environ["PROGRAMS"], "advantages"), "--recipe", recipe, *flags, "-"]
    for setting in settings.split():
        command += ["--set", setting]
    text = "\n".join(json.dumps({"group": 0} | line) for line in lines)
    printed = subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
    return [json.loads(line)["advantage"] for line in printed.splitlines()]


def use_program():
    def pair(**both):
        return [{"reward": 1, "id": 0} | both, {"reward": 0, "id": 1} | both]

    near(run("grpo", pair(), "epsilon=0"), [0.707, -0.707])
    near([run("dr_grpo", pair(), ""), run("rloo", pair(), "")], [[0.5, -0.5], [1, -1]])
    taught = pair(teacher_pass_rate=1, logprobs=[-1], teacher_logprobs=[0], teacher_entropy=[0])
    near(run("trac", taught, "beta=1 clip=1 temperature=1"), [[0.707], [-0.707]])
    near(run("judge", pair(judge=0.5), "judge_weight=0.1"), [1, -1])
    near(run("label_budget", pair(judge=0.5), ""), [0.5, -0.5])
    near(run("turns", pair(progress=[1], safe=[1]), "gate_losses=true"), [[0.5], [-0.5]])
    settings = "own_share=0.25 use_mean=1 ancestor_weight=0.2 lowest=0 highest=1"
    near(run("tree", pair(parent=None), settings), [0.707, -0.707])

    referenced = [{"reference_logprobs": [p], "baseline_logprobs": [-9]} for p in (-0.1, -0.2)]
    settings = "pooling=mean format_weight=0 ignored_steps=5 starting_steps=5 decay=0.99 factor=0.5"
    near(run("rlpr", referenced, f"{settings} threshold=0"), [0.707, -0.707])
    near(
        run(
            "rlpr", referenced, settings, "--state", shutil.copy(STATE / "spread_state.state", ".")
        ),
        [0, 0],
    )
    settings = """alpha=0.5 reference_width=0.2 lowest=0 highest=1 normalizer=binomial
        cap_quantile=0 scorer=ridge ratio=counts penalty=1e-9 seed=0"""
    state = shutil.copy(STATE / "range_judge.state", ".")
    near(run("range", [{"state": [0]}, {"state": [1]}], settings, "--state", state), [-0.25, 0.25])


if __name__ == "__main__":
    use_stages()
    use_state()
    use_program()
