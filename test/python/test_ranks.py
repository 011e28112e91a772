"""Two and three local ranks on torch.distributed, one of them empty, against one process."""

import inspect
import random
from datetime import timedelta

import numpy as np
import plain
import pytest
import torch
import torch.distributed as distributed

import calibrant
from calibrant import advantage, calibrate, filter, objective, recipes, reward

CUTS = {2: [0, 0, 12], 3: [0, 5, 5, 12]}


def everything(rows):
    generator = torch.Generator().manual_seed(0)
    outcome = torch.rand(12, generator=generator).round()[rows]
    student, teacher, mask = (-4 * torch.rand(3, 12, 9, generator=generator, dtype=torch.float64))[
        :, rows
    ]
    mask, groups = mask < -1, list("abcabcabcddd")[rows]
    schedule, scale = (
        filter.SpreadSchedule(ignored_steps=0, starting_steps=1),
        calibrate.ReturnScale(),
    )
    results = [
        advantage.turn_returns(student * mask, 4, reward=outcome, turn_mask=mask),
        advantage.grpo(outcome, 4),
        advantage.batch_scaled(outcome, groups),
        recipes.reinforce_plus_plus_baseline(outcome, groups, mask=mask),
        recipes.trac(
            outcome,
            groups,
            logprobs=student,
            teacher_logprobs=teacher,
            teacher_entropy=-student,
            teacher_pass_rate=torch.ones_like(outcome),
            mask=mask,
        ),
        recipes.rlpr(student, teacher, groups, threshold=0.05),
    ]
    schedule.record(results[-1])
    schedule.finish_step()
    scale(student * mask, mask=mask)
    values = [
        *(result.advantages for result in results),
        scale(teacher * mask, mask=mask).token_rewards,
    ]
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


def check_labels(rank, cuts):
    rng, own = np.random.default_rng(0), slice(8 * cuts[rank], 8 * cuts[rank + 1])
    alone, shared = calibrant.judge.Budget(share=0.5), calibrant.judge.Budget(share=0.5)
    for scores in rng.random((3, 96)):
        signals = {"judge": scores, "noise": rng.random(96)}
        mine = {name: values[own] for name, values in signals.items()}
        labels = np.where(alone.pick(signals, 3), rng.random(96) < scores, np.nan)
        with calibrant.across():
            assert (shared.pick(mine, 3) == ~np.isnan(labels[own])).all()
            got = shared.correct(mine, labels[own]).reward
            found = calibrant.metrics.audit(scores[own], labels[own], 3, chance=shared.chance)
        assert (got == alone.correct(signals, labels).reward[own]).all()
        assert (
            found.true_reward
            == calibrant.metrics.audit(scores, labels, 3, chance=alone.chance).true_reward
        )
    assert shared.state_dict() == alone.state_dict()
    with pytest.raises(ValueError, match="budgets differ"), calibrant.across():
        calibrant.judge.Budget(seed=rank).pick([0.5])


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


def check_a_sharded_head(rank, size):
    cuts = {2: [0, 7, 12], 3: [0, 5, 6, 12]}[size]
    own, generator = slice(cuts[rank], cuts[rank + 1]), torch.Generator().manual_seed(2)
    made = [
        torch.randn(shape, generator=generator)
        for shape in ((3, 4, 6), (12, 6), (3, 4, 5), (12, 5))
    ]
    hidden, weight = made[0].clone().requires_grad_(), made[1][own].clone().requires_grad_()
    exact, tokens = [plain.leaf(each) for each in made[:2]], torch.arange(12).view(3, 4)
    z, q = exact[0] @ exact[1].T, (made[2] @ made[3].T).double().softmax(-1)
    how, best = objective.Gspo(), q.topk(3)
    columns = {"advantages": torch.tensor([1.0, 0, -2]), "mask": tokens != 2}
    shard = {"vocabulary": 12, "first_token": own.start, "chunk_rows": 3}
    with calibrant.across():
        got = [
            calibrant.head_loss(hidden, weight, tokens, how, **columns, **shard).loss,
            calibrant.head_stats(hidden, weight, tokens, support=best.indices, **shard).logprob,
            calibrant.head_divergence(hidden, weight, made[2], made[3][own], kind="jsd", **shard),
            calibrant.head_divergence(
                hidden,
                weight,
                calibrant.TopK(best.indices, best.values.log()),
                kind="reverse_kl",
                **shard,
            ),
        ]
        other_mask = tokens != rank
        assert "disagree on the rows" in attempt(
            calibrant.head_stats, hidden, weight, tokens, mask=other_mask, **shard
        )
        gain = columns["advantages"] * (1 + rank)
        assert "disagree on token_advantages" in attempt(
            calibrant.head_loss, hidden, weight, tokens, how, advantages=gain, **shard
        )
        assert "whether hidden needs" in attempt(
            calibrant.head_stats, hidden.detach() if rank else hidden, weight, tokens, **shard
        )
        assert "hold shards" in attempt(how, got[1], **columns)
    wanted = [
        plain.loss(how, plain.stats(z, tokens)[0], **columns),
        plain.stats(z, tokens, q >= best.values[..., -1:])[0],
        plain.divergence(z.softmax(-1), q, "jsd"),
        plain.divergence(
            *(plain.buckets(each, best.indices) for each in (z.softmax(-1), q)), "reverse_kl"
        ),
    ]
    for ours, theirs in zip(got, wanted, strict=True):
        plain.assert_near(ours, theirs, 1e-5)
        gradients = torch.autograd.grad(ours.sum(), [hidden, weight])
        whole = torch.autograd.grad(theirs.sum(), exact, retain_graph=True)
        plain.assert_near(gradients[0], whole[0], 1e-5)
        plain.assert_near(gradients[1], whole[1][own], 1e-5)


def check_a_loss_over_ranks(rank, cuts):
    own, generator = slice(cuts[rank], cuts[rank + 1]), torch.Generator().manual_seed(3)
    hidden, weight, gain = (
        torch.randn(shape, generator=generator) for shape in ((12, 4, 6), (9, 6), (12,))
    )
    tokens, exact, how = torch.arange(48).view(12, 4) % 9, plain.leaf(weight), objective.Ppo()
    wanted = plain.loss(
        how, plain.stats(hidden.double() @ exact.T, tokens)[0], advantages=gain, mask=tokens > 1
    )
    wanted.backward()
    with calibrant.across():
        assert how.divisor_of(tokens[own] > 1) == (tokens > 1).sum()
        got = calibrant.head_loss(
            hidden[own],
            weight.requires_grad_(),
            tokens[own],
            how,
            advantages=gain[own],
            mask=tokens[own] > 1,
            chunk_rows=5,
        )
    got.loss.backward()
    distributed.all_reduce(weight.grad)
    plain.assert_near(got.loss, wanted, 1e-5)
    plain.assert_near(weight.grad, exact.grad, 1e-5)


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


def check_deferred_failures(rank, size):
    """A call that failed on one rank, before the block or in it, stops all."""
    rewards = [0, np.inf if rank == size - 1 else 1]
    with pytest.raises(ValueError, match="reward, rollout 1"), calibrant.deferred():
        advantage.grpo(rewards, 2)
        with calibrant.across():
            advantage.grpo([0, 1], 2)
    with (
        pytest.raises(ValueError, match="reward, rollout 1"),
        calibrant.across(),
        calibrant.deferred(),
    ):
        advantage.grpo(rewards, 2)


def attempt(call, *arguments, **settings):
    try:
        return call(*arguments, **settings)
    except (ValueError, TypeError) as fault:
        return str(fault)


#: What one rank does in place of the sound call, and what every rank must then hear.
FAULTS = [
    (lambda own: advantage.grpo([*own, np.inf], [0] * (len(own) + 1)), "is +inf"),
    (lambda own: advantage.grpo(own, [0] * (len(own) + 1)), "rollouts"),
    (lambda own: advantage.grpo(["1"], [0]), "holds <U1"),
    (lambda own: advantage.grpo(own), "missing 1 required"),
    (lambda own: advantage.grpo(own, [0] * len(own), epsilon=-1), "epsilon is -1"),
    (lambda own: advantage.grpo(own, [0] * len(own), epsilon=0.5), "disagree on grpo::epsilon"),
]


def check_random_faults(rank, size, group=None):
    """Every rank draws the whole plan, so each knows what all the others do."""
    dice = random.Random(size)
    for _ in range(8):
        with calibrant.across(group):
            for _ in range(8):
                rows = [[dice.random() for _ in range(dice.randrange(3))] for _ in range(size)]
                culprit, (fault, words) = dice.randrange(2 * size), dice.choice(FAULTS)
                own, every = np.array(rows[rank]), np.concatenate(rows)
                if rank == culprit:
                    got = attempt(fault, own)
                else:
                    got = attempt(advantage.grpo, own, [0] * len(own))
                if culprit < size:
                    assert words in got
                elif len(every) > 1:
                    wanted = (own - every.mean()) / (every.std(ddof=1) + 1e-6)
                    np.testing.assert_allclose(got.advantages, wanted, atol=1e-12)


def check_steps_never_mix(rank):
    with calibrant.across():
        for wrong in (0, 1):
            got = attempt(advantage.whiten, [[1, np.inf if rank == wrong else 2]])
            assert "is +inf" in got
    with calibrant.across():
        got = attempt(advantage.rloo if rank == 1 else advantage.dr_grpo, [1], [0])
        assert "did not all make the same calls" in got or "disagree on the method" in got


def check_shards_that_disagree(rank, size):
    shard = {"vocabulary": 2 * size, "first_token": 2 * rank}
    with calibrant.across():
        for words, token, changes in [
            ("token", rank, {}),
            ("disagree on token_stats::temperature", 0, {"temperature": 1 + rank}),
            ("does not cover", 0, {"first_token": 0}),
        ]:
            got = attempt(calibrant.token_stats, torch.zeros(1, 2), [token], **shard | changes)
            assert words in got
        got = calibrant.token_stats(torch.zeros(1, 2), [0], **shard)
    assert got.logprob.item() == pytest.approx(-np.log(2 * size))


def check_settings_that_disagree(rank):
    odd = rank == 1
    scale = calibrate.ReturnScale()
    if odd:
        scale([[1, 2]])
    question = "score" if odd else "yes_no"
    with calibrant.across():
        for words, got in [
            ("squared", attempt(advantage.pairwise, [0], [1], [0], squared=odd)),
            ("uarm::alpha", attempt(advantage.uarm, [0], [1], [0], alpha=0.1 + 0.1 * odd)),
            ("question", attempt(reward.judge_reply, question, option_probabilities=[[0.5, 0.5]])),
            ("the count of recorded returns", attempt(scale, [[1, 2]])),
        ]:
            assert f"disagree on {words}" in got
        got = advantage.dr_grpo([1.0 * odd], ["7" if odd else 7])
    assert got.advantages[0] == pytest.approx(odd - 1 / distributed.get_world_size())


def check_a_subgroup(rank):
    ends = distributed.new_group([0, 2])
    if rank != 1:
        check_random_faults(rank // 2, 2, ends)
        return
    with pytest.raises(ValueError, match="not in the group"), calibrant.across(ends):
        pass


def on_a_rank(rank, size, folder):
    distributed.init_process_group(
        "gloo", f"file://{folder}/meeting", timedelta(seconds=60), size, rank
    )
    check_failures(rank, size)
    check_deferred_failures(rank, size)
    check_steps_never_mix(rank)
    check_shards_that_disagree(rank, size)
    check_settings_that_disagree(rank)
    check_random_faults(rank, size)
    if size == 3:
        check_a_subgroup(rank)
    check_batches(rank, CUTS[size])
    check_labels(rank, CUTS[size])
    check_shards(rank, CUTS[size])
    check_a_sharded_head(rank, size)
    check_a_loss_over_ranks(rank, CUTS[size])
    distributed.destroy_process_group()
    (folder / f"passed-{rank}").touch()


@pytest.mark.parametrize("size", CUTS)
def test_ranks_equal_one_process_and_fail_together(tmp_path, monkeypatch, size):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(on_a_rank, (size, tmp_path), size)
    assert len(list(tmp_path.glob("passed-*"))) == size


@pytest.mark.parametrize("module", [advantage, calibrate, filter, recipes, reward])
def test_no_public_function_can_fail_on_one_rank_alone(module):
    functions = [
        function
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    ]
    assert {function.__wrapped__.__code__.co_name for function in functions} == {"joint"}
