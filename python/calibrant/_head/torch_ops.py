"""Token statistics as PyTorch operators, which autograd and torch.compile can see through."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _native
from .._engine.arrays import Array, TorchPlace
from .._engine.deferred import open_block, within
from .softmax import Settings, backward, converted, forward, shaping, shard

# Outside a deferred block they wait for the device, which a CUDA graph cannot do.
_TAGS = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()
_OPTIONS: dict[str, Any] = {"mutates_args": (), **({"tags": _TAGS} if _TAGS else {})}


@torch.library.custom_op("calibrant::token_stats", **_OPTIONS)
def _forward(
    logits: Tensor,
    tokens: Tensor,
    mask: Tensor | None,
    temperature: float,
    vocabulary: int,
    first_token: int,
    softcap: float = 0.0,
    scale: float = 1.0,
    support: Tensor | None = None,
    threshold: Tensor | None = None,
    temperatures: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    columns = {
        "logits": logits,
        "tokens": tokens,
        "mask": mask,
        "support": support,
        "support_threshold": threshold,
        "temperature": temperatures,
    }
    settings = shaping(temperature, softcap, scale) | shard(vocabulary, first_token)
    logprobs, entropy, states = forward(TorchPlace(logits), "token_stats", columns, settings)
    return logprobs, entropy, states


@torch.library.custom_op("calibrant::token_stats_backward", **_OPTIONS)
def _backward(
    logits: Tensor,
    tokens: Tensor,
    states: Tensor,
    of_logprobs: Tensor,
    of_entropy: Tensor,
    temperature: float,
    vocabulary: int,
    first_token: int,
    softcap: float = 0.0,
    scale: float = 1.0,
    support: Tensor | None = None,
    threshold: Tensor | None = None,
    temperatures: Tensor | None = None,
) -> Tensor:
    gradient = logits.new_empty(logits.shape)
    columns = {
        "logits": logits,
        "tokens": tokens,
        "support": support,
        "support_threshold": threshold,
        "temperature": temperatures,
    }
    settings = shaping(temperature, softcap, scale) | shard(vocabulary, first_token)
    backward(
        TorchPlace(logits),
        "token_stats",
        columns,
        settings,
        states,
        [of_logprobs, of_entropy],
        gradient,
    )
    return gradient


def _forward_shapes(logits: Tensor, tokens: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    logprobs = logits.new_empty(tokens.shape, dtype=torch.float32)
    states = logits.new_empty((*tokens.shape, _native.state_words), dtype=torch.int64)
    return logprobs, torch.empty_like(logprobs), states


class _NoTangent(torch.autograd.Function):
    """The identity. An operator would drop a tangent without a word, and so give 0."""

    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor) -> Tensor:
        return values.view_as(values)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> Tensor:
        raise NotImplementedError(
            "calibrant has no forward-mode derivative, as in jvp or jacfwd; use backward()"
        )


def refusing_tangents(values: Tensor) -> Tensor:
    return _NoTangent.apply(values) if forward_ad._current_level >= 0 else values


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(output[2])
    ctx.save_for_backward(*inputs[:2], output[2], *inputs[8:])
    ctx.settings, ctx.block = inputs[3:8], open_block()


def _differentiate(ctx: Any, of_logprobs: Tensor, of_entropy: Tensor, _: Tensor) -> tuple[Any, ...]:
    upstream = refusing_tangents(of_logprobs), refusing_tangents(of_entropy)
    saved = ctx.saved_tensors
    with within(open_block() or ctx.block):  # autograd has a thread of its own for each GPU
        return _backward(*saved[:3], *upstream, *ctx.settings, *saved[3:]), *[None] * 10


_forward.register_fake(_forward_shapes)
_backward.register_fake(lambda logits, *_: logits.new_empty(logits.shape))
_forward.register_autograd(_differentiate, setup_context=_remember)


def differentiable(
    logits: Tensor, columns: dict[str, Array], settings: Settings, vocabulary: int, first_token: int
) -> tuple[Tensor, Tensor]:
    if not torch.compiler.is_compiling():
        lists = {name: value for name, value in columns.items() if not isinstance(value, Tensor)}
        columns = columns | converted(TorchPlace(logits), lists)
    tensors = [
        None if value is None else torch.as_tensor(value, device=logits.device).detach()
        for value in columns.values()
    ]
    temperature, *shapes = settings.values()
    logprobs, entropy, _ = _forward(
        refusing_tangents(logits),
        *tensors[:2],
        temperature,
        vocabulary,
        first_token,
        *shapes,
        *tensors[2:],
    )
    return logprobs, entropy
