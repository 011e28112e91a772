"""Two and three local ranks on torch.distributed, one of them empty, against one process."""

from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as distributed

import calibrant
from calibrant import advantage, calibrate, filter, recipes

CUTS = {2: [0, 0, 12], 3: [0, 5, 5, 12]}


def everything(rows):
    generator = torch.Generator().manual_seed(0)
    reward = torch.rand(12, generator=generator).round()[rows]
    student, teacher, mask = (-4 * torch.rand(3, 12, 9, generator=generator, dtype=torch.float64))[
        :, rows
    ]
    mask, groups = mask < -1, list("abcabcabcddd")[rows]
    schedule, scale = (
        filter.SpreadSchedule(ignored_steps=0, starting_steps=1),
        calibrate.ReturnScale(),
    )
    results = [
        advantage.grpo(reward, 4),
        advantage.batch_scaled(reward, groups),
        recipes.reinforce_plus_plus_baseline(reward, groups, mask=mask),
        recipes.trac(
            reward,
            groups,
            logprobs=student,
            teacher_logprobs=teacher,
            teacher_entropy=-student,
            teacher_pass_rate=torch.ones_like(reward),
            mask=mask,
        ),
        recipes.rlpr(student, teacher, groups, threshold=0.05),
    ]
    schedule.record(results[-1])
    schedule.finish_step()
    scale(student, mask=mask)
    values = [*(result.advantages for result in results), scale(teacher, mask=mask).token_rewards]
    return values, [
        *(result.diagnostics for result in results),
        *(result.counts for result in results),
        schedule.threshold,
    ]


def check_batches(rank, cuts):
    own = slice(cuts[rank], cuts[rank + 1])
    wanted_values, wanted_stats = everything(slice(None))
    with calibrant.across():
        values, stats = everything(own)
    torch.testing.assert_close(values, [whole[own] for whole in wanted_values])
    for got, wanted in zip(stats, wanted_stats, strict=True):
        assert got == pytest.approx(wanted, rel=1e-12)


def check_shards(rank, cuts):
    logits = torch.randn(
        3, 12, generator=torch.Generator().manual_seed(1), dtype=torch.float64
    ).float()
    tokens, own = torch.tensor([0, 6, 11]), slice(cuts[rank], cuts[rank + 1])
    shard, whole = logits[:, own].clone().requires_grad_(), logits.double().requires_grad_()
    with calibrant.across():
        got = calibrant.token_stats(shard, tokens, vocabulary=12, first_token=own.start)
    every = whole.log_softmax(-1)
    wanted = every[range(3), tokens], -(every.exp() * every).sum(-1)
    for logprob, entropy in (got, wanted):
        (logprob + 2 * entropy).sum().backward()
    torch.testing.assert_close(
        (*got, shard.grad), (*wanted, whole.grad[:, own]), check_dtype=False, atol=2e-5, rtol=0
    )


def check_failures(rank, size):
    last = rank == size - 1
    for words, action in [
        (r"reward, rollout 1: is \+inf", lambda: advantage.grpo([0, np.inf if last else 1], 2)),
        ("mask has 2 rollouts", lambda: advantage.whiten([[1, 2]], [[1, 1]] * (2 if last else 1))),
        ("reward holds <U1", lambda: advantage.grpo(["1"] if last else [1], 1)),
        ("division by zero", lambda: 1 / (not last)),
        ("did not all make the same calls", lambda: last or advantage.grpo([1], 1)),
    ]:
        with (
            pytest.raises((ValueError, TypeError, ZeroDivisionError), match=words),
            calibrant.across(),
        ):
            action()


def on_a_rank(rank, size, folder):
    distributed.init_process_group(
        "gloo", f"file://{folder}/meeting", timedelta(seconds=60), size, rank
    )
    check_failures(rank, size)
    check_batches(rank, CUTS[size])
    check_shards(rank, CUTS[size])
    distributed.destroy_process_group()
    (folder / f"passed-{rank}").touch()


@pytest.mark.parametrize("size", CUTS)
def test_ranks_equal_one_process_and_fail_together(tmp_path, monkeypatch, size):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(on_a_rank, (size, tmp_path), size)
    assert len(list(tmp_path.glob("passed-*"))) == size
