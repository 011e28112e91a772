"""Real optimiser steps through TRL, with each method."""

import os
from datetime import timedelta

import numpy as np
import pytest
import tiny
import torch
from transformers import TrainerCallback
from trl import GRPOTrainer

from calibrant import _versions, filter, fit
from calibrant.trl import (
    CalibrantTrainer,
    Grpo,
    LabelBudget,
    RangeGrpo,
    Rlpr,
    Trac,
    teacher_pass_rates,
)


def judge(completions, **_):
    return [[text.count("a"), len(text)] if text != "b" else None for text in completions]


def range_grpo():
    rng = np.random.default_rng(0)
    states = rng.integers(0, 7, (400, 2))
    rewards = (states[:, 0] / 6 + rng.normal(0, 0.05, 400)).clip(0, 1)
    return RangeGrpo(judge, fit.RangeJudge(np.arange(400) // 4, states, rewards))


def half_wrong(completions, **_):
    return [0.5 * text.count("a") / 6 + 0.5 * text.count("b") / 6 for text in completions]


METHODS = {
    "trac": (lambda: Trac(tiny.model(1)), tiny.share_of_a, "discrimination"),
    "rlpr": (
        lambda: Rlpr("=", schedule=filter.SpreadSchedule(ignored_steps=0, starting_steps=1)),
        None,
        "filtered_groups",
    ),
    "range": (range_grpo, None, "effective_sample_size"),
    "budget": (lambda: LabelBudget(tiny.share_of_a), half_wrong, "labelled_rollouts"),
}


class SeedEachStep(TrainerCallback):
    """A resumed trainer's data loader draws other random numbers than an unbroken one's."""

    def on_step_begin(self, args, state, control, **_):
        torch.manual_seed(state.global_step)


def weights(trainer):
    return torch.cat([parameter.detach().ravel() for parameter in trainer.model.parameters()])


def one_generation(trainer):
    torch.manual_seed(5)
    trainer.model.train()
    rows = [dict(row) for row in trainer.train_dataset for _ in range(4)]
    return rows, trainer._generate_and_score_completions(rows)


def unpadded(output, name):
    pairs = zip(output[f"{name}_ids"], output[f"{name}_mask"], strict=True)
    return [ids[mask == 1].tolist() for ids, mask in pairs]


def logprobs_after(model, context, target):
    with torch.no_grad():
        logits = model(torch.tensor([context + target])).logits[0, len(context) - 1 : -1]
    every = (logits.double() / 0.8).log_softmax(-1)
    return every[range(len(target)), target], -(every.exp() * every).sum(-1)


def standardised(rewards):
    rewards = torch.tensor(rewards, dtype=torch.float64).view(-1, 4)
    return (
        (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-6)
    ).ravel()


@pytest.mark.parametrize("scaling", ["group", "none"])
def test_plain_grpo_gives_the_stock_advantages(tmp_path, scaling):
    def sometimes(completions, **_):
        return [None if "c" in text else len(text) for text in completions]

    def never_with_b(completions, **_):
        return [None if "b" in text else text.count("a") for text in completions]

    outputs = [
        one_generation(
            kind(
                reward_funcs=[sometimes, never_with_b],
                **tiny.arguments(tmp_path, scale_rewards=scaling, reward_weights=[0.3, 1]),
            )
        )[1]
        for kind in (GRPOTrainer, CalibrantTrainer)
    ]
    assert outputs[0]["advantages"].abs().max() > 0.5
    torch.testing.assert_close(outputs[1]["advantages"], outputs[0]["advantages"])


def test_trac_scores_the_right_tokens(tmp_path):
    teacher = tiny.model(1)
    trainer = CalibrantTrainer(
        reward_funcs=lambda completions, **_: [1] * len(completions),
        method=Trac(teacher, beta=1),
        **tiny.arguments(tmp_path),
    )
    rows, output = one_generation(trainer)
    for row, prompt, completion, got in zip(
        rows,
        unpadded(output, "prompt"),
        unpadded(output, "completion"),
        output["advantages"],
        strict=True,
    ):
        own, _ = logprobs_after(trainer.model, prompt, completion)
        taught, entropy = logprobs_after(teacher, prompt, completion)
        wanted = row["teacher_pass_rate"] * (-entropy).exp() * (taught - own).clamp(-5, 5)
        torch.testing.assert_close(got[: len(completion)], wanted.float(), atol=1e-5, rtol=0)


def test_rlpr_scores_the_reference_after_the_reasoning(tmp_path):
    trainer = CalibrantTrainer(method=Rlpr("="), **tiny.arguments(tmp_path))
    rows, output = one_generation(trainer)
    rewards = []
    for row, prompt, completion in zip(
        rows, unpadded(output, "prompt"), unpadded(output, "completion"), strict=True
    ):
        reasoning = [token for token in [*completion, 5][: [*completion, 5].index(5)] if token > 1]
        reference = [tiny.LETTERS.index(letter) for letter in row["reference"]]
        after, without = (
            logprobs_after(trainer.model, [*prompt, *middle, 5], reference)[0].exp().mean()
            for middle in (reasoning, [])
        )
        rewards.append(max(float(after - without), 0))
    assert max(rewards) > 0.01
    torch.testing.assert_close(
        output["advantages"], standardised(rewards).float(), atol=1e-3, rtol=0
    )


def test_the_verifier_sees_only_its_budget(tmp_path):
    seen = []

    def verifier(prompts, completions, **_):
        seen.extend(prompts)
        return tiny.share_of_a(completions)

    one_generation(
        CalibrantTrainer(
            reward_funcs=half_wrong, method=LabelBudget(verifier), **tiny.arguments(tmp_path)
        )
    )
    assert sorted(seen) == sorted(2 * tiny.PROMPTS)


@pytest.mark.parametrize("name", METHODS)
def test_it_trains_logs_and_resumes_exactly(tmp_path, name):
    method, rewards, diagnostic = METHODS[name]

    def trainer():
        return CalibrantTrainer(
            reward_funcs=rewards,
            method=method(),
            callbacks=[SeedEachStep()],
            **tiny.arguments(
                tmp_path, shuffle_dataset=False, max_steps=4, save_strategy="steps", save_steps=2
            ),
        )

    unbroken, resumed = trainer(), trainer()
    start = weights(unbroken)
    unbroken.train()
    assert (weights(unbroken) - start).abs().max() > 0.01
    assert unbroken.state.log_history[0][f"calibrant/{diagnostic}"] >= 0
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    assert resumed.method.state_dict() == unbroken.method.state_dict()
    assert torch.equal(weights(resumed), weights(unbroken))


@pytest.mark.parametrize("name", ["trac", "range", "budget"])
def test_the_policy_learns(tmp_path, name):
    method, rewards, _ = METHODS[name]
    trainer = CalibrantTrainer(
        reward_funcs=rewards, method=method(), **tiny.arguments(tmp_path, max_steps=25)
    )

    def skill():
        return np.mean([row.count(2) for row in unpadded(one_generation(trainer)[1], "completion")])

    before = skill()
    trainer.train()
    assert skill() > before + 2


def on_one_of_two_ranks(rank, folder):
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE="2",
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="0",
    )
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meeting", timedelta(seconds=90), 2, rank
    )

    def trainer(kind, **more):
        # Six rollouts a rank, so the middle group of four lies on both.
        sizes = {"per_device_train_batch_size": 6, "gradient_accumulation_steps": 1}
        return kind(**more, **tiny.arguments(folder, max_steps=2, **sizes))

    def advantages(kind):
        made = trainer(kind, reward_funcs=tiny.share_of_a)
        made.model.train()
        torch.manual_seed(rank)
        return made._generate_and_score_completions([{"prompt": "a="} for _ in range(6)])[
            "advantages"
        ]

    torch.testing.assert_close(advantages(CalibrantTrainer), advantages(GRPOTrainer))
    states = []
    for method, rewards, _ in METHODS.values():
        made = trainer(CalibrantTrainer, reward_funcs=rewards, method=method())
        assert made.accelerator.num_processes == 2
        made.train()
        states.append(made.method.state_dict())
    assert made.state.log_history[0]["calibrant/labelled_rollouts"] == 0.5
    (folder / f"states-{rank}").write_text(repr(states))
    torch.distributed.destroy_process_group()


def test_two_ranks_share_groups_and_state(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(on_one_of_two_ranks, (tmp_path,), 2)
    assert (tmp_path / "states-0").read_text() == (tmp_path / "states-1").read_text()


def test_pass_rates_come_from_sampling_the_teacher():
    teacher = tiny.model(1)
    rows = [{"prompt": "cab=", "letter": letter} for letter in "abc"]

    def starts_right(completion_ids, letter, **_):
        return [
            ids[0] == tiny.LETTERS.index(one)
            for ids, one in zip(completion_ids, letter, strict=True)
        ]

    rates = teacher_pass_rates(
        rows,
        teacher,
        tiny.tokenizer(),
        starts_right,
        samples=2000,
        max_new_tokens=2,
        temperature=0.8,
    )
    wanted = [logprobs_after(teacher, [4, 2, 3, 5], [token])[0].exp().item() for token in (2, 3, 4)]
    assert rates == pytest.approx(wanted, abs=0.04)


def test_another_version_warns_and_a_missing_hook_is_an_error(monkeypatch):
    monkeypatch.setattr(_versions, "version", lambda _: "9.9.0")
    with pytest.warns(UserWarning, match=r"trl 9\.9\.0 is installed, but .* tested with trl 1\.20"):
        _versions.check_trainer("trl", Grpo, "advantages")
    with pytest.raises(ImportError, match=r"has no _gone.*tested with trl 1\.20"):
        _versions.check_trainer("trl", Grpo, "_gone")
