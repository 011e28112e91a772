"""Token statistics and their gradients, against float64 PyTorch."""

import pytest
import torch

from calibrant import head_stats, token_stats

TOKENS = torch.tensor([[3, 999, -100], [0, 17, 5]])
MASK = TOKENS >= 0


def in_float64(logits, tokens, temperature, mask):
    logprobs = (logits.double() / temperature).log_softmax(-1)
    chosen = logprobs.gather(-1, tokens.to(logits.device).clamp(min=0)[..., None])[..., 0]
    mask = mask.to(logits.device)
    return chosen * mask, -(logprobs.exp() * logprobs).sum(-1) * mask


def loss_of(statistics, logits):
    logprob, entropy = statistics(logits[:, :-1], TOKENS, 0.7, MASK)
    return (logprob * logprob.new_tensor([1.0, -2.0, 3.0])).sum() + 0.5 * entropy.sum()


def leaf(device, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return (3 * torch.randn(2, 4, 1000, generator=generator)).to(device, dtype).requires_grad_()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_values_and_gradients_of_a_slice(device, dtype):
    logits = leaf(device, dtype)
    exact = logits.detach().double().requires_grad_()
    got = token_stats(logits[:, :-1], TOKENS.int(), 0.7, MASK.long())
    for one, other in zip(got, in_float64(exact[:, :-1], TOKENS, 0.7, MASK), strict=True):
        torch.testing.assert_close(one.double(), other, atol=2e-5, rtol=1e-6)
    loss_of(token_stats, logits).backward()
    loss_of(in_float64, exact).backward()
    torch.testing.assert_close(
        logits.grad.double(), exact.grad, atol=2e-5, rtol=torch.finfo(dtype).eps
    )
    assert torch.equal(logits, exact.to(dtype))


@pytest.mark.parametrize(
    "temperature",
    [[0.5, 2], torch.tensor([[[0.5]], [[2]]]), torch.tensor([[0.5, 1, 0], [2, 3, 0.7]])],
)
@pytest.mark.parametrize("from_hidden", [False, True])
def test_a_temperature_for_each_rollout_or_token(device, temperature, from_hidden):
    logits = leaf(device)
    exact = logits.detach().double().requires_grad_()
    spread = torch.as_tensor(temperature, device=device).view(2, -1, 1).clamp(min=0.1)
    wanted = in_float64(exact[:, :-1], TOKENS, spread, MASK)
    tokens, mask = TOKENS.to(device), MASK.to(device)
    given = temperature.to(device) if torch.is_tensor(temperature) else temperature
    if from_hidden:
        weight = torch.eye(1000, device=device)
        got = head_stats(logits[:, :-1], weight, tokens, mask=mask, temperature=given, chunk_rows=2)
    else:
        got = token_stats(logits[:, :-1], tokens, given, mask)
    on_host = token_stats(logits[:, :-1].numpy(force=True), TOKENS, temperature, MASK)
    for one, array, other in zip(got, on_host, wanted, strict=True):
        torch.testing.assert_close(one.double(), other, atol=2e-5, rtol=1e-6)
        assert array == pytest.approx(other.numpy(force=True), abs=2e-5, rel=1e-6)
    sum(got).sum().backward()
    sum(wanted).sum().backward()
    torch.testing.assert_close(logits.grad.double(), exact.grad, atol=2e-5, rtol=1e-6)


def test_the_log_prob_alone_is_differentiable(device):
    logits = torch.zeros(1, 4, device=device, requires_grad=True)
    token_stats(logits, [2]).logprob.sum().backward()
    assert logits.grad.tolist() == [[-0.25, -0.25, 0.75, -0.25]]


def test_bad_input_is_named(array):
    with pytest.raises(ValueError, match="logits, row 0, column 1: is NaN"):
        token_stats(array([[0, float("nan")]]), [0])
    with pytest.raises(ValueError, match="tokens, row 0"):
        token_stats(array([[0, 0]]), [2])
    with pytest.raises(ValueError, match="temperature, row 1: is out of range"):
        token_stats(array([[0], [0]]), [0, 0], [1, 0])
    with pytest.raises(ValueError, match=r"temperature has shape \[3\]"):
        token_stats(array([[0], [0]]), [0, 0], [1, 1, 1])
    with pytest.raises(TypeError, match="float32, float16 or bfloat16"):
        token_stats(array([[0, 0]], "float64"), [0])
    with pytest.raises(TypeError, match=r"tokens holds .*float"):
        token_stats(array([[0, 0]]), [0.5])
