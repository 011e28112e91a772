"""An output head's work, forward and backward, as Calibrant and its peers each do it."""

from collections.abc import Callable
from importlib import import_module

import torch
from torch import Tensor

import calibrant

#: It returns the gradients of the hidden states and of the weight.
HeadJob = Callable[[], tuple[Tensor, ...]]
VOCABULARY, ROLLOUT_LENGTH = 151_936, 128


class Head:
    """PPO on a random head. No token is clipped, so none can be left out."""

    def __init__(self, tokens: int, size: int, dtype: torch.dtype, device: str = "cpu") -> None:
        with torch.device(device):
            self.hidden = torch.randn(tokens, size, dtype=dtype).requires_grad_()
            self.weight = (
                torch.randn(VOCABULARY, size, dtype=dtype).mul_(2 / size**0.5).requires_grad_()
            )
            self.tokens = torch.randint(VOCABULARY, (tokens,))
            self.advantages = torch.randn(tokens // ROLLOUT_LENGTH, 1)
        with torch.no_grad():
            self.old = self.in_rollouts(
                calibrant.head_stats(self.hidden, self.weight, self.tokens).logprob
            )

    def in_rollouts(self, by_token: Tensor) -> Tensor:
        return by_token.unflatten(0, (-1, ROLLOUT_LENGTH))

    def gradients(self, loss: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss, (self.hidden, self.weight))

    def bare_products(self) -> tuple[Tensor, ...]:
        hidden, weight = self.hidden.detach(), self.weight.detach()
        logits = hidden @ weight.T
        return logits @ weight, logits.T @ hidden

    def fused(self, *, half_idle: bool = False) -> tuple[Tensor, ...]:
        advantages = self.advantages.clone()
        if half_idle:
            advantages[::2] = 0
        hidden, tokens = self.in_rollouts(self.hidden), self.in_rollouts(self.tokens)
        ppo = calibrant.objective.Ppo()
        return self.gradients(
            calibrant.head_loss(
                hidden, self.weight, tokens, ppo, old_logprobs=self.old, advantages=advantages
            ).loss
        )

    def with_logprobs(self, logprobs: Callable[[Tensor, Tensor, Tensor], Tensor]) -> HeadJob:
        def job() -> tuple[Tensor, ...]:
            ratio = (
                self.in_rollouts(logprobs(self.hidden, self.weight, self.tokens)) - self.old
            ).exp()
            gains = torch.minimum(ratio * self.advantages, ratio.clamp(0.8, 1.2) * self.advantages)
            return self.gradients(-gains.mean())

        return job


def by_head_stats(hidden: Tensor, weight: Tensor, tokens: Tensor) -> Tensor:
    return calibrant.head_stats(hidden, weight, tokens).logprob


def by_pytorch(hidden: Tensor, weight: Tensor, tokens: Tensor) -> Tensor:
    return -torch.nn.functional.cross_entropy((hidden @ weight.T).float(), tokens, reduction="none")


def by_trl(hidden: Tensor, weight: Tensor, tokens: Tensor) -> Tensor:
    """With the chunk of TRL's own trainers."""
    function = import_module("trl.kernels").ChunkedLogProbFunction
    return function.apply(hidden, weight, None, tokens, 1.0, 32_768, None, 1.0, ())[0]


def by_verl(hidden: Tensor, weight: Tensor, tokens: Tensor) -> Tensor:
    module = import_module("verl.utils.experimental.torch_functional").FusedLinearForPPO()
    return module(hidden, weight, tokens)[0]


def by_liger(hidden: Tensor, weight: Tensor, tokens: Tensor) -> Tensor:
    function = import_module("liger_kernel.ops").LigerFusedLinearScaledCrossEntropyFunction
    return -function.apply(hidden, weight, tokens)


def divergence_jobs(head: Head) -> dict[str, HeadJob]:
    """The JSD from a teacher of the student's size, whose logits are a fourth product."""
    hidden, weight = torch.randn_like(head.hidden), head.weight.detach().flip(0)

    def bare_products() -> tuple[Tensor, ...]:
        torch.mm(hidden, weight.T)
        return head.bare_products()

    def ours(token_weights: float | None) -> HeadJob:
        both = head.hidden, head.weight, hidden, weight
        return lambda: head.gradients(
            calibrant.head_divergence(*both, kind="jsd", token_weights=token_weights).mean()
        )

    def trl() -> tuple[Tensor, ...]:
        function = import_module("trl.kernels.chunked_divergence").ChunkedDivergenceFunction
        return head.gradients(
            function.apply(head.hidden, head.weight, None, hidden, weight, None, 0.5)[0].mean()
        )

    return {
        "bare products": bare_products,
        "head_divergence": ours(1 / len(hidden)),
        "head_divergence, by token": ours(None),
        "TRL": trl,
    }


def check_agreement(name: str, got: tuple[Tensor, ...], wanted: tuple[Tensor, ...]) -> None:
    """Loosely, because bfloat16 rounds the logits."""
    for one, other in zip(got, wanted, strict=True):
        if not (one - other).float().norm() < 0.05 * other.float().norm():
            raise AssertionError(f"{name} gives another gradient than Calibrant")
