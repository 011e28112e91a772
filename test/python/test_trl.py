"""Real optimiser steps through TRL, with each method."""

import copy
import dataclasses
import functools
import os
from datetime import timedelta

import numpy as np
import plain
import pytest
import test_trl_shadow
import test_trl_turns
import tiny
import torch
from tiny import logprobs_after, one_generation, unpadded, weights
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from trl import GRPOTrainer

from calibrant import _versions, advantage, calibrate, filter, fit, pipeline, reward
from calibrant.trl import (
    ActiveLabels,
    Audit,
    CalibrantTrainer,
    Composed,
    Grpo,
    RangeGrpo,
    Rlpr,
    Trac,
    _scoring,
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
    "estimating": (
        lambda: Trac(tiny.model(1), pass_rate_column="unknown_rate"),
        tiny.share_of_a,
        "expertise",
    ),
    "rlpr": (
        lambda: Rlpr("=", schedule=filter.SpreadSchedule(ignored_steps=0, starting_steps=1)),
        None,
        "filtered_groups",
    ),
    "pipeline": (
        lambda: Composed(
            pipeline(reward.Judged(), advantage.Rloo()), columns={"judge": tiny.share_of_a}
        ),
        None,
        "flat_groups",
    ),
    "range": (range_grpo, None, "effective_sample_size"),
    "adapting": (lambda: dataclasses.replace(range_grpo(), adapt=0.02), half_wrong, "alpha"),
    "active": (lambda: ActiveLabels(tiny.share_of_a, share=0.5), half_wrong, "audit/labels"),
    "mix": (
        lambda: ActiveLabels(tiny.share_of_a, share=0.5),
        [half_wrong, tiny.LongerWins()],
        "weights/half_wrong",
    ),
}


@pytest.mark.parametrize("method", [Grpo(), Trac(tiny.model(1), beta=0)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scale_rewards": "none"},
        {"scale_rewards": "batch"},
        {"multi_objective_aggregation": "normalize_then_sum"},
    ],
)
@pytest.mark.by_trl_version
def test_the_trainers_scaling_gives_the_stock_advantages(tmp_path, method, settings):
    def sometimes(completions, **_):
        return [None if "c" in text else len(text) for text in completions]

    def not_for_one_prompt(prompts, completions, **_):
        pairs = zip(prompts, completions, strict=True)
        return [None if prompt == "a=" else text.count("a") for prompt, text in pairs]

    def failing_too(completions, **given):
        """Stock TRL leaves a rollout out only if every function gives None."""
        pairs = zip(completions, not_for_one_prompt(completions=completions, **given), strict=True)
        return [None if "c" in text else value for text, value in pairs]

    trainers = [
        kind(
            reward_funcs=[sometimes, second],
            **tiny.arguments(tmp_path, **settings, reward_weights=[0.3, -1]),
        )
        for kind, second in (
            (GRPOTrainer, failing_too),
            (functools.partial(CalibrantTrainer, method=method), not_for_one_prompt),
        )
    ]
    outputs = [
        one_generation(tiny.writing(each, ["aa", "c", "b", "bab", "aaab"]))[1] for each in trainers
    ]
    for name in ("reward", "reward_std", "frac_reward_zero_std"):
        assert trainers[1]._metrics["train"][name] == pytest.approx(
            trainers[0]._metrics["train"][name]
        )
    assert outputs[0]["advantages"].abs().max() > 0.5
    got = outputs[1]["advantages"]
    if got.dim() == 1:
        torch.testing.assert_close(got, outputs[0]["advantages"])
    else:  # TRAC's epsilon is 1e-6, and TRL's 1e-4
        torch.testing.assert_close(got[:, 0], outputs[0]["advantages"], atol=1e-6, rtol=2e-3)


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


@pytest.mark.parametrize("name", METHODS)
def test_evaluation_needs_only_the_reward_functions_columns(tmp_path, name):
    given = tiny.arguments(tmp_path, num_generations_eval=1, per_device_eval_batch_size=4)
    if name == "pipeline":  # whose judge this function is
        given["args"].reward_weights = [0]
    trainer = CalibrantTrainer(reward_funcs=tiny.share_of_a, method=METHODS[name][0](), **given)
    logged = trainer.evaluate(given["train_dataset"].select_columns("prompt"))
    assert 0 < logged["eval_reward"] < 1


def test_a_methods_own_reward_is_evaluated_on_one_rollout_a_prompt(tmp_path):
    given = tiny.arguments(tmp_path, num_generations_eval=1, per_device_eval_batch_size=4)
    trainer = CalibrantTrainer(method=METHODS["pipeline"][0](), **given)
    logged = tiny.writing(trainer, ["aaa", "b"]).evaluate(given["train_dataset"])
    assert (logged["eval_reward"], logged["eval_loss"]) == (0.25, 0)


def test_active_labels_are_corrected_and_then_centred(tmp_path):
    method = ActiveLabels(lambda completions, **_: [1.0] * len(completions))
    trainer = CalibrantTrainer(reward_funcs=half_wrong, method=method, **tiny.arguments(tmp_path))
    advantages = one_generation(trainer)[1]["advantages"].view(4, 4)
    # The first guess is 0, so each of the four labels counts 1 / 0.25.
    assert advantages.sort()[0].tolist() == [[-1, -1, -1, 3]] * 4


def test_the_audit_is_logged_and_raises_its_alarm_across_a_resume(tmp_path):
    def gamed(completions, trainer_state, **_):
        return [
            share / 2 + 0.5 * (trainer_state.global_step >= 4)
            for share in tiny.share_of_a(completions)
        ]

    def trainer():
        given = tiny.arguments(
            tmp_path, max_steps=9, learning_rate=0, save_strategy="steps", save_steps=5
        )
        return CalibrantTrainer(reward_funcs=gamed, audit=Audit(verifier=verifier), **given)

    labels = []

    def verifier(completions, **_):
        labels.extend(tiny.share_of_a(completions))
        return labels[-len(completions) :]

    unbroken, resumed = trainer(), trainer()
    unbroken.train()
    logs = unbroken.state.log_history[:9]
    assert "calibrant/audit/true_reward" not in logs[1]
    assert logs[8]["calibrant/audit/true_reward"] == pytest.approx(np.mean(labels))
    assert [each["calibrant/audit/gaming_alarm"] for each in logs[::4]] == [0, 0, 1]
    assert logs[8]["calibrant/audit/gaming_since"] == 4
    # The function's scores all rose alike, which is lenient but leaves their order.
    assert [logs[8][f"calibrant/audit/gamed/{name}"] for name in ("gaming_alarm", "gamed")] == [
        1,
        0,
    ]
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-5"))
    assert resumed.state.log_history[8]["calibrant/audit/labels"] == 9 * 16
    assert resumed.state.log_history[8]["calibrant/audit/gaming_since"] == 4
    resumed.train()
    assert [each["calibrant/audit/gaming_alarm"] for each in resumed.state.log_history[:9:8]] == [
        0,
        1,
    ]


def test_a_pipeline_gets_its_columns_from_everywhere(tmp_path):
    def genuine(completions, **_):
        return [0.5 if "b" in text else 1 for text in completions]

    def discounted(reward, genuine, teacher_pass_rate, length):
        return reward * genuine * teacher_pass_rate - length / 100

    given = tiny.arguments(tmp_path, reward_weights=[1, 0])
    trainer = CalibrantTrainer(
        reward_funcs=[tiny.share_of_a, genuine],
        method=pipeline(reward.Outcome(), discounted, advantage.DrGrpo()),
        **given,
    )
    rows, output = one_generation(trainer)
    wanted = torch.tensor(
        [
            ids.count(2) / 6 * (0.5 if 3 in ids else 1) * row["teacher_pass_rate"] - len(ids) / 100
            for row, ids in zip(rows, unpadded(output, "completion"), strict=True)
        ]
    ).view(4, 4)
    torch.testing.assert_close(
        output["advantages"], (wanted - wanted.mean(1, keepdim=True)).ravel()
    )
    assert trainer._metrics["train"]["rewards/Composed/mean"] == pytest.approx(
        [wanted.mean().item()]
    )


def test_range_grpo_logs_how_large_labels_make_its_advantages(tmp_path):
    def label(prompts, **_):
        return [row % 2 if prompt == "a=" else None for row, prompt in enumerate(prompts)]

    trainer = CalibrantTrainer(reward_funcs=label, method=range_grpo(), **tiny.arguments(tmp_path))
    sizes = one_generation(trainer)[1]["advantages"].abs()
    logged = [
        trainer._metrics["train"][f"calibrant/{kind}_advantage"][0]
        for kind in ("labelled", "unlabelled")
    ]
    assert logged == pytest.approx([sizes[:4].mean().item(), sizes[4:].mean().item()])
    assert logged[0] > 3 * logged[1] > 0


@pytest.mark.parametrize("name", METHODS)
def test_it_trains_logs_and_resumes_exactly(tmp_path, name):
    method, rewards, diagnostic = METHODS[name]

    def trainer():
        return CalibrantTrainer(
            reward_funcs=rewards,
            method=method(),
            **tiny.arguments(tmp_path, max_steps=4, save_strategy="steps", save_steps=2),
        )

    unbroken, resumed = trainer(), trainer()
    start = weights(unbroken)
    unbroken.train()
    assert (weights(unbroken) - start).abs().max() > 0.01
    assert unbroken.state.log_history[0][f"calibrant/{diagnostic}"] >= 0
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    assert resumed.method.state_dict() == unbroken.method.state_dict()
    assert torch.equal(weights(resumed), weights(unbroken))


@pytest.mark.parametrize("name", METHODS)
def test_a_step_that_fails_changes_no_state(tmp_path, name):
    method, rewards, _ = METHODS[name]
    down = []

    def verifier(completions, **_):
        if down:  # an audit survives anything less
            raise KeyboardInterrupt
        return [1] * len(completions)

    trainer = CalibrantTrainer(
        reward_funcs=rewards,
        method=method(),
        audit=Audit(verifier=verifier),
        **tiny.arguments(tmp_path),
    )
    for _ in ("at the first step", "at a later one"):
        before = copy.deepcopy(trainer.method.state_dict())
        down.append(True)
        with pytest.raises(KeyboardInterrupt):
            one_generation(trainer)
        assert trainer.method.state_dict() == before
        down.clear()
        one_generation(trainer)


def test_a_pipelines_own_state_is_the_methods():
    def method(scale):
        return Composed(
            pipeline(reward.Sum(reward.Outcome(), pipeline(reward.GivenTokens(), scale)))
        )

    used, fresh = calibrate.ReturnScale(), calibrate.ReturnScale()
    used([[1.0, 3.0]])
    method(fresh).load_state_dict(method(used).state_dict())
    assert fresh.state_dict() == used.state_dict() != calibrate.ReturnScale().state_dict()


def test_too_few_scores_are_refused_at_the_start_but_not_when_alpha_adapts(tmp_path):
    few = fit.RangeJudge(range(8), [[row, 1] for row in range(8)], [0, 1] * 4)
    with pytest.raises(ValueError, match=r"has 4 scores, but an alpha of 0\.1 needs 9"):
        CalibrantTrainer(method=RangeGrpo(judge, few), **tiny.arguments(tmp_path))
    # Every label misses its interval, which takes alpha to 0.
    trainer = CalibrantTrainer(
        reward_funcs=lambda completions, **_: [float(text.count("a") < 3) for text in completions],
        method=dataclasses.replace(range_grpo(), adapt=0.02),
        **tiny.arguments(tmp_path),
    )
    for _ in range(2):
        one_generation(trainer)
    assert trainer._metrics["train"]["calibrant/alpha"] == pytest.approx([0.1, 0])


def test_a_checkpoint_without_the_methods_state_is_refused(tmp_path):
    settings = {"max_steps": 1, "save_strategy": "steps", "save_steps": 1}
    CalibrantTrainer(reward_funcs=half_wrong, **tiny.arguments(tmp_path, **settings)).train()
    trainer = CalibrantTrainer(method=range_grpo(), **tiny.arguments(tmp_path))
    with pytest.raises(ValueError, match="holds no state of RangeGrpo"):
        trainer.train(resume_from_checkpoint=True)


@pytest.mark.parametrize("name", ["trac", "range", "mix"])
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


def check_a_sharded_model_in_step(rank):
    model, mesh = tiny.model(1), init_device_mesh("cpu", (2,))
    for module in (*model.transformer.h, model):
        fully_shard(module, mesh=mesh)
    targets = [[3, 4]] * (1 + 2 * rank)
    stats, _ = _scoring.score(model, [[2, 5]] * len(targets), targets, 0.8, 1, calls=3)
    torch.testing.assert_close(
        stats.logprob[-1], logprobs_after(tiny.model(1), [2, 5], [3, 4])[0].float()
    )


def mix_on_fixed_rollouts(folder, rollouts):
    """The budget and the last advantages of three steps, on 12 rollouts however they are split."""

    def tidy(completions, **_):
        return [None if text == "c" else len(text) for text in completions]

    sizes = {"per_device_train_batch_size": rollouts, "gradient_accumulation_steps": 1}
    trainer = CalibrantTrainer(
        reward_funcs=[half_wrong, tiny.LongerWins(), tidy],
        method=ActiveLabels(tiny.share_of_a, share=0.5, added=["tidy"]),
        **tiny.arguments(folder, shuffle_dataset=False, **sizes),
    )
    tiny.writing(trainer, ["a", "bcaab", "", "cab", "c", "aaaa", "bb"]).train()
    return trainer.method.state_dict(), list(trainer._logs["advantages"])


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

    def fails_on_the_first_rank(prompts, **_):
        return [0, 0, 0, 0, None, None] if rank == 0 else [1, 0, 0, 0, 0, 0]

    made = trainer(CalibrantTrainer, reward_funcs=[lambda **_: [1] * 6, fails_on_the_first_rank])
    made.model.train()
    got = made._generate_and_score_completions([{"prompt": "a="} for _ in range(6)])["advantages"]
    assert got.tolist() == pytest.approx([0.707 * rank, -0.707 * rank, 0, 0, 0, 0], abs=1e-3)
    for name, loss in tiny.LOSSES.items():
        torch.save(tiny.update_on_fixed_rollouts(folder, loss, 4, 2), folder / f"{name}-{rank}.pt")
    torch.save(mix_on_fixed_rollouts(folder, 6), folder / f"mix-{rank}.pt")
    torch.save(test_trl_shadow.check_on_two_ranks(folder), folder / f"shadow-{rank}.pt")
    test_trl_turns.check_on_two_ranks(folder, rank)
    with pytest.raises(ValueError, match="teachers have different weights"):
        trainer(
            CalibrantTrainer, reward_funcs=tiny.share_of_a, method=Trac(tiny.model(rank))
        ).train()
    os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "True"
    teacher = tiny.model(1).apply(
        lambda module: [each.data.mul_(1 - rank) for each in module.parameters()]
    )
    trainer(CalibrantTrainer, reward_funcs=tiny.share_of_a, method=Trac(teacher)).train()
    torch.testing.assert_close(teacher.state_dict(), tiny.model(1).state_dict())
    del os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"]
    check_a_sharded_model_in_step(rank)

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
    alone = mix_on_fixed_rollouts(tmp_path, 12)
    assert [torch.load(tmp_path / f"mix-{rank}.pt") for rank in (0, 1)] == [alone, alone]
    alone = test_trl_shadow.on_fixed_rollouts(tmp_path / "alone", 12)
    assert [torch.load(tmp_path / f"shadow-{rank}.pt") for rank in (0, 1)] == [alone, alone]
    assert len({(tmp_path / each / "audit.jsonl").read_text() for each in ("alone", "ranks")}) == 1
    for name, loss in tiny.LOSSES.items():
        wanted = tiny.update_on_fixed_rollouts(tmp_path, loss, 16, 1)
        for rank in (0, 1):
            plain.assert_near(torch.load(tmp_path / f"{name}-{rank}.pt"), wanted.double(), 1e-4)


def test_pass_rates_come_from_sampling_the_teacher():
    teacher = tiny.model(1)
    teacher.generation_config.update(repetition_penalty=5.0, do_sample=True, top_k=1, min_p=0.9)
    rows = [{"prompt": "cab=", "letter": letter} for letter in "abc"]

    async def starts_right(completion_ids, letter, trainer_state, log_metric, **_):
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


def test_an_untested_version_is_refused_unless_the_user_says_to_try(monkeypatch):
    monkeypatch.delenv("CALIBRANT_TRY_UNTESTED", raising=False)
    monkeypatch.setattr(_versions, "version", lambda _: "1.21.3")
    _versions.check_trainer("trl", Grpo, "advantages")
    monkeypatch.setattr(_versions, "version", lambda _: "1.210.0")
    with pytest.raises(ImportError, match=r"1\.210\.0 is .* 1\.20 and 1\.21.*TRY_UNTESTED=1"):
        _versions.check_trainer("trl", Grpo, "advantages")
    monkeypatch.setenv("CALIBRANT_TRY_UNTESTED", "1")
    _versions.check_trainer("trl", Grpo, "advantages")
    with pytest.raises(ImportError, match="has no _gone"):
        _versions.check_trainer("trl", Grpo, "_gone")
