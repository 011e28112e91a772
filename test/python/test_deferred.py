"""Calls that are checked later. The CPU defers its errors as a GPU does."""

import contextvars
import copy
import dataclasses
import inspect
import math
import pickle
import threading

import pytest
import torch

import calibrant
from calibrant import advantage, calibrate, deferred, fit, objective, pipeline, recipes, reward
from calibrant._engine.deferred import check_later, open_block

BAD = [1, 0, math.inf, 0]


def test_results_and_diagnostics_arrive(array):
    with deferred():
        result = advantage.dr_grpo(array([1, 0, 1, 1]), 2)
    array.check(result.advantages, [0.5, -0.5, 0, 0])
    assert type(result.diagnostics) is dict
    assert (result.diagnostics["flat_groups"], result.counts["flat_groups"]) == (0.5, 2)


def test_the_first_bad_call_raises_at_the_end_and_is_named(array):
    reached = []
    with pytest.raises(ValueError, match=r"^reward, rollout 2") as caught, deferred():
        advantage.grpo(array([1, 0]), 2)
        line = inspect.currentframe().f_lineno + 1
        advantage.rloo(array(BAD), 2)
        advantage.grpo(array(BAD[::-1]), 2)
        reached.append(True)
    assert reached
    assert f"rloo, at {__file__}:{line})" in str(caught.value)


def test_catching_the_error_in_the_block_does_not_hide_it():
    with pytest.raises(ValueError, match="rollout 2"), deferred():
        result = advantage.grpo(BAD, 2)
        with pytest.raises(ValueError, match="rollout 2"):
            _ = result.diagnostics
    with pytest.raises(ValueError, match="rollout 2"):
        _ = result.counts
    assert advantage.dr_grpo([1, 0], 2).advantages.tolist() == [0.5, -0.5]


@pytest.mark.parametrize(("rewards", "raised"), [(BAD, ValueError), ([1, 0], KeyError)])
def test_a_bad_call_comes_before_an_error_that_may_follow_from_it(rewards, raised):
    with pytest.raises(raised), deferred():
        advantage.grpo(rewards, 2)
        raise KeyError


def test_an_inner_block_checks_the_outer_one_first():
    with pytest.raises(ValueError, match="rollout 2"), deferred():
        advantage.grpo(BAD, 2)
        with pytest.raises(ValueError, match="rollout 2"), deferred():
            advantage.grpo(BAD[::-1], 2)


def test_calls_wait_again_after_the_block_even_in_a_copy_of_its_context():
    with deferred() as check:
        context = contextvars.copy_context()
    with pytest.raises(ValueError, match="rollout 2"):
        context.run(advantage.grpo, BAD, 2)
    check()


TOKENS, MASK = [[1.0, 0.0], [0.0, 2.0]], [[True, True], [True, False]]
COMPOSED = {
    "chained": lambda: recipes.reinforce_plus_plus([[1.0, 0.0], [2.0, 0.0]], mask=MASK),
    "factors": lambda: calibrate.reliability_product(
        TOKENS, teacher_pass_rate=[0.5, 1], teacher_entropy=TOKENS
    ),
    "repeated names": lambda: pipeline(
        reward.Sum(reward.Outcome(), reward.Outcome()), advantage.Grpo(), advantage.Broadcast()
    )(reward=[1, 0], groups=2, mask=MASK, judge=[0, 1]),
}


@pytest.mark.filterwarnings("ignore:unused_columns")
@pytest.mark.parametrize("call", COMPOSED.values(), ids=COMPOSED)
def test_composed_calls_do_not_check_and_report_the_same(call):
    reached = []
    with pytest.raises(ValueError, match="rollout 2"), deferred():
        advantage.grpo(BAD, 2)
        reached.append(call())
    assert reached
    for keep in (lambda x: x, copy.copy, dataclasses.replace, pickle.dumps):
        with deferred():
            late = call()
        late = keep(late)
        assert repr(pickle.loads(late) if isinstance(late, bytes) else late) == repr(call())


def test_a_mask_of_numbers_is_checked_later(device):
    reached = []
    with pytest.raises(ValueError, match=r"mask\[0, 1\] is -1"), deferred():
        mask = torch.tensor([[1, -1]], device=device)
        reached.append(advantage.whiten(torch.ones(1, 2, device=device), mask))
        mask.fill_(1)
    assert reached


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("flag", [0.5, -1, math.inf, math.nan])
def test_a_transposed_mask_names_its_first_bad_flag(device, dtype, flag):
    values = torch.ones(2, 2, device=device)
    mask = torch.tensor([[2, flag], [0, flag]], dtype=dtype, device=device).T
    with pytest.raises(ValueError, match=r"mask\[1, 0\] is"), deferred():
        advantage.whiten(values, mask)
    with deferred():
        advantage.whiten(values, mask[:1].expand(2, 2))


def test_a_second_thread_that_reads_diagnostics_hides_no_later_error():
    def read_meanwhile():
        reader.start()
        reader.join(0.2)

    with pytest.raises(ValueError, match="rollout 2"), deferred():
        result, seen = advantage.grpo([1, 0], 2), []
        check_later(open_block(), "a check that takes its time", read_meanwhile)
        reader = threading.Thread(target=lambda: seen.append(result.diagnostics))
        own = result.diagnostics
        reader.join()
        advantage.grpo(BAD, 2)
    assert repr(seen) == repr([own])


def test_a_generator_that_is_closed_early_still_checks():
    def steps():
        with deferred():
            yield advantage.grpo(BAD, 2)

    running = steps()
    next(running)
    with pytest.raises(ValueError, match="rollout 2"):
        running.close()


def test_a_block_is_used_once_and_keeps_what_was_assigned():
    block = deferred()
    with block:
        result = advantage.grpo([1, 0], 2)
    with pytest.raises(ValueError, match="only once"), block:
        pass
    result.diagnostics = {"mine": 1}
    assert (result.counts["flat_groups"], result.diagnostics) == (1, {"mine": 1})


def test_undefined_values_reach_no_function_and_no_state():
    seen = []
    with pytest.raises(ValueError, match="rollout 2"), deferred():
        pipeline(reward.Outcome(), lambda reward: seen.append(reward))(reward=BAD)
    with pytest.raises(ValueError, match="rollout 2"), deferred():
        advantage.grpo(BAD, 2)
        objective.Custom(lambda *given: seen.append(given))(torch.zeros(1, 1), advantages=[1])
    assert not seen

    judge = fit.OnlineRecalibration()
    before = judge.state_dict()
    with pytest.raises(ValueError, match="rollout 2"), deferred():
        advantage.grpo(BAD, 2)
        judge.score_then_learn([0.2, 0.9], [0, 1])
    assert judge.state_dict() == before


def test_a_loss_checks_its_inputs_and_keeps_the_callers_names(device):
    logprobs = torch.full((1, 2), -1.0, device=device)
    with deferred():
        loss = objective.Reinforce()(logprobs, advantages=[3]).loss
    assert loss.item() == 3
    with pytest.raises(ValueError, match=r"^advantages, rollout 0, token 1"), deferred():
        objective.Reinforce()(logprobs, advantages=[[0, math.inf]])
    reached = []
    with pytest.raises(ValueError, match=r"^offsets"), deferred():
        reached.append(objective.Reinforce()(logprobs[0], advantages=[3], offsets=[0, 5]))
    assert reached


def test_a_head_names_the_place_in_the_batch(device):
    hidden, weight = torch.zeros(2, 3, 4, device=device), torch.ones(5, 4, device=device)
    tokens, reached = torch.zeros(2, 3, dtype=torch.int64, device=device), []
    hidden[1, 0, 0] = math.nan
    with pytest.raises(ValueError, match=r"^hidden @ weight.T, rollout 1, token 0"), deferred():
        reached.append(calibrant.head_stats(hidden, weight, tokens, chunk_rows=2))
    assert reached


def test_gradients_flow_in_the_block_and_after_it(device):
    logits = torch.zeros(1, 4, device=device, requires_grad=True)
    with deferred():
        logprob = calibrant.token_stats(logits, [2]).logprob
        logprob.backward(retain_graph=True)
    logprob.backward()
    assert logits.grad.tolist() == [[-0.5, -0.5, 1.5, -0.5]]
