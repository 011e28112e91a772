"""torch.compile gives what the same function gives without it."""

import functools
import logging
import math
import warnings

import numpy as np
import pytest
import torch
from torch._dynamo.exc import Unsupported
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import calibrant
from calibrant import DataError, advantage, calibrate, judge, objective, pipeline, recipes, reward
from calibrant._engine import forms

whole = functools.partial(torch.compile, fullgraph=True, backend="aot_eager")


@pytest.fixture(autouse=True)
def silent_dynamo(caplog, recwarn, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(logging.getLogger("torch._dynamo"), "propagate", True)
    yield
    said = [
        each.getMessage()
        for each in caplog.get_records("call")
        if each.name.startswith("torch._dynamo")
    ]
    assert said + [str(each.message) for each in recwarn if each.category is UserWarning] == []


def batch(rollouts=4, length=5, device="cpu"):
    generator = torch.Generator().manual_seed(length)

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(device)

    return {
        "hidden": normal(rollouts, length, 3).requires_grad_(),
        "weight": normal(11, 3).requires_grad_(),
        "tokens": (normal(rollouts, length) > 0).long(),
        "mask": normal(rollouts, length) > -1,
        "score": normal(rollouts),
    }


def shorter(reward, lengths):
    return reward - 0.01 * lengths


ESTIMATOR = pipeline(reward.Sum(shorter, reward.Outcome()), advantage.Grpo(), advantage.Broadcast())
OWN_LOSS = objective.Custom(lambda now, old, gain: -gain * (now - old).tanh() - gain)


def step(hidden, weight, tokens, mask, score):
    """Each kind of call, between operators that the compiler is free to fuse and to repeat."""
    estimated = ESTIMATOR(reward=score, groups=2, mask=mask, lengths=mask.sum(1))
    gain = recipes.reinforce_plus_plus_baseline(score, 2, mask=mask).advantages
    gain = gain + estimated.advantages * advantage.rloo(score, 2).advantages[:, None]
    logits = 2 * (hidden @ weight.T)
    stats = calibrant.token_stats(logits, tokens, 0.7, mask)
    columns = {"advantages": gain, "mask": mask, "old_logprobs": stats.logprob.detach() * 0.9}
    plain = objective.Ppo(entropy_bonus=0.1)(stats.logprob, entropy=stats.entropy, **columns)
    fused = calibrant.head_loss(hidden.tanh(), weight, tokens, OWN_LOSS, chunk_rows=7, **columns)
    best = calibrant.TopK(tokens[..., None], stats.logprob.detach()[..., None] - 1)
    apart = calibrant.head_divergence(hidden, weight, best, kind="jsd").mean()
    apart = apart + calibrant.divergence(logits, logits.detach().flip(0), kind="reverse_kl").sum()
    return plain.loss + 3 * fused.loss + apart + (2 * plain.gradient).sum(), estimated, plain, fused


def assert_same_step(compiled, given):
    got, wanted = compiled(**given), step(**given)
    leaves = given["hidden"], given["weight"]
    for ours, theirs in zip(got[1:], wanted[1:], strict=True):
        assert type(ours) is type(theirs)
        assert ours.diagnostics == pytest.approx(theirs.diagnostics, rel=1e-4, nan_ok=True)
        assert ours.counts == theirs.counts
    torch.testing.assert_close(
        (got[0], got[1].advantages, got[1].missing, torch.autograd.grad(got[0], leaves)),
        (
            wanted[0],
            wanted[1].advantages,
            wanted[1].missing,
            torch.autograd.grad(wanted[0], leaves),
        ),
    )


def test_a_step_in_one_graph_for_any_shape():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = whole(step, backend=counter)
    # Sizes that are equal at first must not be taken for each other later.
    for shape in [(4, 5), (6, 6), (8, 9), (4, 12), (10, 7)]:
        assert_same_step(compiled, batch(*shape))
    assert counter.frame_count == 3


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.card])]
)
def test_a_step_under_inductor(device, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    # PyTorch's remarks on any float32 product on a GPU.
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores|Attempting to run cuBLAS")
    assert_same_step(whole(step, backend="inductor"), batch(device=device))


def test_bad_data_raises_as_it_does_uncompiled_even_if_the_result_is_unused():
    compiled = whole(lambda score: (advantage.grpo(score, 2), score + 1)[1])
    compiled(torch.ones(2))
    with pytest.raises(DataError, match=r"^reward, rollout 1: is \+inf") as caught:
        compiled(torch.tensor([0, math.inf]))
    assert (caught.value.column, caught.value.row) == ("reward", 1)
    reached = []
    with pytest.raises(DataError, match="deferred from grpo"), calibrant.deferred():
        reached.append(compiled(torch.tensor([0, math.inf])))
    assert reached


def test_state_moves_on_at_each_call_and_not_at_compile_time():
    rewards, ours, theirs = torch.tensor([[1.0, 3.0]]), *(calibrate.ReturnScale() for _ in "ab")

    def twice(stage, values):
        return torch.cat([stage(token_rewards=values).token_rewards for _ in range(2)])

    compiled, chained = whole(twice), pipeline(reward.GivenTokens(), ours)
    for turn, stage in enumerate([ours, chained, ours, chained]):
        assert torch.equal(compiled(stage, rewards + turn), twice(theirs, rewards + turn))
        assert ours.state_dict() == theirs.state_dict()
    fresh = calibrate.ReturnScale()
    assert torch.equal(compiled(fresh, rewards), twice(calibrate.ReturnScale(), rewards))


def test_a_budget_learns_as_it_does_uncompiled():
    ours, theirs = judge.Budget(share=0.5), judge.Budget(share=0.5)
    chained = pipeline(reward.Outcome(), ours, advantage.DrGrpo())
    compiled = whole(lambda **columns: chained(groups=4, **columns))
    for scores in torch.rand(3, 16, generator=torch.Generator().manual_seed(0)).double():
        label = scores.round().where(ours.pick(scores) & theirs.pick(scores), math.nan)
        wanted = advantage.dr_grpo(theirs.correct(scores, label).reward, 4).advantages
        assert torch.equal(compiled(reward=scores, label=label).advantages, wanted)
    assert ours.state_dict() == theirs.state_dict()


def test_settings_that_change_need_no_new_graph_and_functions_do(monkeypatch):
    counter, logprobs = CompileCounterWithBackend("aot_eager"), torch.full((1, 2), -1.0)

    def loss(how, divisor):
        return how(logprobs, old_logprobs=logprobs - 1, advantages=[1], divisor=divisor).loss

    compiled = whole(loss, backend=counter)
    for turn in range(2, 7):
        how = objective.Ppo(clip_high=turn / 10)
        assert compiled(how, turn).item() == pytest.approx(-2 * (1 + turn / 10) / turn)
    assert counter.frame_count == 2

    def times(factor):
        return objective.Custom(lambda now, old, gain: factor * now)

    if forms._TELLS_CLOSURES_APART:
        assert [compiled(times(factor), 2).item() for factor in (3, 5)] == [-3, -5]
    monkeypatch.setattr(forms, "_TELLS_CLOSURES_APART", False)
    torch.compiler.reset()
    with pytest.raises(Unsupported, match=r"a closure, .* needs PyTorch 2.16"):
        compiled(times(3), 2)
    broken = whole(loss, fullgraph=False)
    assert [broken(times(factor), 2).item() for factor in (3, 5)] == [-3, -5]


def test_packed_rows_and_numpy_ids():
    def total(values, offsets, ids):
        return advantage.dr_grpo(calibrate.token_sum(values, offsets=offsets).reward, ids)

    compiled = whole(total, dynamic=True)
    for lengths in ([1, 3, 2, 3], [4, 1, 1, 2, 5, 1]):
        offsets = torch.tensor([0, *lengths]).cumsum(0)
        given = torch.arange(float(offsets[-1])), offsets, np.arange(len(lengths)) // 2
        assert torch.equal(compiled(*given).advantages, total(*given).advantages)


def test_autocast_a_checkpoint_and_a_second_backward_pass():
    given = batch()
    leaves = given["hidden"], given["weight"]

    def loss(hidden, weight):
        return calibrant.head_stats(hidden, weight, given["tokens"]).logprob.sum()

    def total(*own):
        with torch.autocast("cpu", torch.bfloat16):
            return loss(*own) + checkpoint(loss, *own, use_reentrant=False)

    got, wanted = whole(total)(*leaves), total(*leaves)
    gradients = torch.autograd.grad(wanted, leaves)
    assert got == wanted != 2 * loss(*leaves)
    for again in (True, False):
        torch.testing.assert_close(torch.autograd.grad(got, leaves, retain_graph=again), gradients)


def in_a_block(score):
    with calibrant.deferred():
        return advantage.grpo(score, 2).advantages


REFUSED = {
    "Reported._read_diagnostics": lambda score: (
        score * advantage.grpo(score, 2).diagnostics["flat_groups"]
    ),
    "NativeStage.__post_init__": lambda score: (
        pipeline(advantage.Grpo())(reward=score, groups=2).advantages
    ),
    "Aggregated.divisor_of": lambda score: score / objective.Ppo().divisor_of(score[None] > 0),
    "grpo: none of its arrays": lambda score: score * advantage.grpo([1, 0], 2).advantages[0],
    "broadcast: .* give a mask too": lambda score: (
        advantage.broadcast(score, None, offsets=torch.arange(5) * 3).advantages
    ),
    "deferred": in_a_block,
    "Objective._loss: .* outside the compiled one": lambda score: (
        objective.Custom(lambda now, old, gain: now * gain * score[0])(
            -score[None], advantages=[2]
        ).loss
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_compiled_says_why_or_breaks_the_graph_quietly(words):
    score, function = torch.tensor([1.0, 0, 1, 1]), REFUSED[words]
    with pytest.raises(Unsupported, match=f"calibrant cannot compile {words}"):
        whole(function)(score)
    torch.compiler.reset()
    assert torch.equal(whole(function, fullgraph=False)(score), function(score))


def test_a_result_whose_form_follows_the_data_is_refused():
    chained = pipeline(lambda reward: calibrant.Result(kept=reward > 0) if reward.any() else reward)
    with pytest.raises(ValueError, match="depend on its data"):
        whole(lambda score: chained(reward=score).reward)(torch.ones(2))
