"""A user of release 0.2, and of what it adds to 0.1."""

import json
import math
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from tokenizers import Tokenizer, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import GRPOConfig

import calibrant
from calibrant import advantage, calibrate, fit, judge, metrics, objective, pipeline, reward, trl

STATE = Path(__file__).parent / "state"

#: 40 pairs of a wrong and a right rollout.
TRUTH = np.tile([0.0, 1.0], 40)


def near(got, wanted):
    np.testing.assert_allclose(got, wanted, atol=1e-3)


def use_stages():
    def costly(reward, seconds):
        return reward - 0.01 * seconds

    trust = calibrate.ReliabilityProduct(calibrate.Discrimination(), against=reward.Outcome())
    both = reward.Sum(reward.Outcome(), reward.Weighted(0.5, pipeline(reward.Judged(), trust)))
    mixed = pipeline(both, costly, advantage.MaxRl(epsilon=0))
    with calibrant.deferred() as check:
        result = mixed(groups=2, reward=[1, 0], judge=[0.8, 0.4], seconds=[0, 10])
    check()
    near([result.reward, result.advantages], [[1.4, 0.1], [0.65 / 0.75, -0.65 / 0.75]])
    reshaped = calibrant.Pipeline(reward.Judged(), advantage.Reshaped(advantage.DrGrpo(), beta=0.5))
    near(reshaped(groups=2, reward=[1, 0], judge=[0.8, 0.4]).advantages, [0.9, -0.3])

    near(calibrate.overlong_penalty([1], [95], limit=100, buffer=10).reward, [0.5])
    near(calibrate.token_mean([[1, 2]]).reward, [1.5])
    near(reward.given_turns([[1, 2]]).turn_rewards, [[1, 2]])
    near(reward.kl_penalty([[-1]], [[-3]], weight=0.5).token_rewards, [[-1]])
    steps = advantage.discounted_return([[1], [1]], gamma=0.5, time_major=True)
    near(steps.advantages, [[1.5], [1]])
    split = advantage.gae([[0, 1]], [[1, 2]], lam=0, returns_lam=1)
    near([split.advantages, split.returns], [[[1, -1]], [[1, 1]]])
    near(advantage.vtrace([[1]], [[0]], [[math.log(0.5)]], [[0]]).advantages, [[0.5]])
    near(fit.CalibrationSet.from_intervals([0.25], [0.5], [1]).cutoff(alpha=0.6), 0.5)
    calibrant.release_scratch()


def use_losses():
    """At a ratio of 1, each policy loss has the slope -A."""

    def own(logprobs, old_logprobs, advantages):
        return -advantages * (logprobs - old_logprobs).exp()

    for loss, value in [
        (objective.Reinforce(), 2),
        (objective.Ppo(dual_clip=3), -1),
        (objective.Gspo(sampler_weight="masked", sampler_level="sequence"), -1),
        (objective.Cispo(aggregate="constant", divisor=2), 2),
        (objective.Sapo(aggregate="token_mean"), -2),
        (objective.Gmpo(), -1),
        (objective.Dppo(divergence="kl"), -1),
        (objective.Custom(own, scales_with_advantage=True), -1),
    ]:
        now = torch.full((1, 2), -2.0, requires_grad=True)
        result = loss(now, advantages=[1], sampler_logprobs=now.detach())
        result.loss.backward()
        near([result.loss.item(), *now.grad[0]], [value, -0.5, -0.5])
    terms = objective.Ppo(kl_weight=0.1, kl="k2", entropy_bonus=0.5)
    result = terms([[-1]], advantages=[1], ref_policy_logprobs=[[-3]], entropy=[[1]])
    near([result.loss, *result.gradient[0], result.diagnostics["kl"]], [-1.3, -0.8, 2])
    near(terms.divisor_of([[1, 1, 0]]), 2)
    near(objective.ValueLoss(clip=0.5)([[1]], old_values=[[0]], returns=[[2]]).loss, 1.125)


def use_head():
    """The student's probabilities are 1/4 and 3/4, and the teacher's a half each."""
    hidden, tokens = torch.ones(1, 1, 1), torch.tensor([[0]])
    weight = torch.tensor([[0], [math.log(3)]], requires_grad=True)
    step = calibrant.head_loss(
        hidden, weight, tokens, objective.Reinforce(), advantages=[1], skip=False
    )
    step.loss.backward()
    near(
        [step.loss.item(), step.stats.entropy.item(), *weight.grad[:, 0]],
        [1.386, 0.562, -0.75, 0.75],
    )
    capped = calibrant.head_stats(hidden, weight, tokens, softcap=1, scale=0.5)
    near(capped.logprob.item(), -math.log(1 + math.exp(0.5)))
    near(calibrant.token_stats(weight.T, [0], support=[[0]]).logprob.item(), 0)
    served = calibrant.TopK(tokens=[[0]], logprobs=[[math.log(0.5)]])
    near(calibrant.divergence(weight.T, served, kind="forward_kl").item(), math.log(4 / 3) / 2)
    values = calibrant.head_divergence(hidden, weight, hidden, torch.zeros(2, 1), kind="reverse_kl")
    near(values.item(), 0.1308)
    taught = {"logprobs": [[-1]], "teacher_logprobs": [[-1]], "teacher_entropy": [[0]]}
    weighed = calibrant.recipes.calibrated_distillation(
        values, [1], 1, teacher_pass_rate=[0.5], **taught
    )
    near(weighed.loss.item(), 0.1308 / 2)


def use_audit():
    found = metrics.audit(0.45 + 0.3 * TRUTH, TRUTH, groups=2)
    assert isinstance(found, metrics.AuditReport) and found.enough_labels
    assert isinstance(found.gaming, metrics.GamingReport) and not found.gaming.alarm
    near([found.judge_error.value, found.group_auroc.value, found.brier.value], [0.1, 1, 0.1325])
    near([found.bins[0].start, found.bins[0].end, found.bins[0].share], [0.4, 0.5, 0.5])
    lead = metrics.ranking_lead(TRUTH, np.full(80, 0.5), TRUTH, 2)
    assert lead.known and lead.lower <= lead.value == 0.5 <= lead.upper


def use_saved(budget, level, watch):
    # Every label so far was 0.25, and a pick among these scores awaits its labels.
    guessed = budget.correct(judge=[0.25, 0.75], label=[None, None])
    near([*guessed.reward, guessed.diagnostics["unanswered_labels"]], [0.25, 0.25, 1])
    near([budget.pick([0.1, 0.2]).sum(), *budget.chance], [1, 0.5, 0.5])
    # Of two labels one was missed, which moved the level by 0.05 * 2 * (0.2 - 0.5).
    near([level.alpha, level.coverage], [0.17, 0.5])
    # The judge was exact at step 0, and overrated by 0.25 at step 1.
    seen = watch.record(0.5 + 0.5 * TRUTH, TRUTH, 2)
    near([seen.alarm_step, seen.since.value, seen.rise.value, seen.rise_from], [1, 1, 0.25, 1])


def use_state():
    with (STATE / "all.pickle").open("rb") as pickled:
        use_saved(*pickle.load(pickled))
    blank = {
        "budget": judge.Budget(share=0.5, seed=7, fade=0.9),
        "adaptive_level": calibrate.AdaptiveLevel(target=0.1),
        "gaming_watch": metrics.GamingWatch(),
    }
    for kind, each in blank.items():
        each.load_state_dict({"state": (STATE / f"{kind}.state").read_bytes()})
    use_saved(*blank.values())

    taught = pipeline(reward.TeacherLogprob(), advantage.Reshaped(advantage.Grpo()))
    for method, key in [
        (trl.Trac(trl.Teacher(prompt="hint")), "pass_rates"),
        (trl.Composed(taught, teacher=trl.Teacher(prompt="hint")), "pass_rates"),
        (trl.Rlpr(), "baselines"),
        (trl.RangeGrpo(print, fit.RangeJudge([0, 1], [0, 1], [0, 1]), adapt=0.05), "level"),
    ]:
        saved = torch.load(STATE / f"{type(method).__name__}.pt", weights_only=True)["state"]
        assert method.state_dict().get(key) != saved[key]
        method.load_state_dict(saved)
        assert method.state_dict()[key] == saved[key]


def trainer(steps, method, reward_funcs):
    """Each step has four rollouts."""
    words = Tokenizer(models.WordLevel({"_": 0, ".": 1, "a": 2}, unk_token="_"))
    sizes = {"vocab_size": 3, "n_positions": 8, "n_embd": 4, "n_layer": 1, "n_head": 1}
    config = GRPOConfig(
        "trained",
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
        objective=objective.Ppo(),
    )


def quarter(completions, **_):
    return [0.25] * len(completions)


def half(completions, **_):
    return [0.5] * len(completions)


def use_trainer():
    """The saved budget guesses 0.25, and the saved audit holds the 6 labels of three steps."""
    trainer(1, trl.Grpo(), quarter).train()
    shutil.copy(STATE / "ActiveLabels.pt", "trained/checkpoint-1/calibrant.pt")
    resumed = trainer(2, trl.ActiveLabels(quarter, share=0.5), half)
    resumed.train(resume_from_checkpoint="trained/checkpoint-1")
    logged = resumed.state.log_history[1]
    near([logged["calibrant/audit/labels"], logged["rewards/ActiveLabels/std"]], [8, 0])


def run(arguments, text):
    command = [sys.executable, "-m", "calibrant", *arguments.split(), "-"]
    return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout


def use_command():
    rows = [f"{i // 2},{0.45 + 0.3 * label},{label},1" for i, label in enumerate(TRUTH)]
    table = "\n".join(["task,score,reward,topic", *rows])
    flags = "--judge score --judge topic --by topic --precision 0.1 --scale same --html audit.html"
    found = json.loads(run(f"audit --json --field group=task {flags}", table))
    near([found["judge_error"]["value"], found["labels"]], [0.1, 80])
    assert [each["judge"] for each in found["judges"]] == ["score", "topic"]
    near(found["comparisons"][0]["lead"]["value"], 0.5)
    assert len(found["parts"]) == 1 and Path("audit.html").exists()
    lines = run("advantages --recipe dr_grpo --field group=task", table).splitlines()
    near([json.loads(line)["advantage"] for line in lines], TRUTH - 0.5)

    # The file holds a judge that predicts 0.25 and 0.75, and then its adaptive level.
    state = shutil.copy(STATE / "range_with_level.state", ".")
    text = "\n".join(json.dumps({"group": 0, "state": [side]}) for side in (0, 1))
    lines = run(f"advantages --recipe range --set adapt=0.05 --state {state}", text).splitlines()
    near([json.loads(line)["advantage"] for line in lines], [-0.25, 0.25])


if __name__ == "__main__":
    use_stages()
    use_losses()
    use_head()
    use_audit()
    use_state()
    use_trainer()
    use_command()
