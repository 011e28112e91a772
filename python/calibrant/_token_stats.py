"""The sampled token's log-prob and the entropy, from logits."""

from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import NUMPY, Array, Place
from ._call import run


class TokenStats(NamedTuple):
    """Both are float32, in the shape of the tokens, and 0 where the mask is."""

    logprob: Array
    entropy: Array


def token_stats(
    logits: Array,
    tokens: Array,
    temperature: float = 1.0,
    mask: Array = None,
    *,
    vocabulary: int = 0,
    first_token: int = 0,
) -> TokenStats:
    """Reads each logit once, where it lies. On tensors both results are differentiable.

    `logits` is [rows, vocabulary] or [rollouts, tokens, vocabulary] in float32, float16 or
    bfloat16, with any strides. Within `across`, it may be this rank's shard of a `vocabulary`, from
    `first_token` on; every rank then passes the same tokens, and gets the whole result.
    """
    if hasattr(logits, "grad_fn"):
        from ._torch_ops import differentiable

        return TokenStats(
            *differentiable(logits, tokens, mask, temperature, vocabulary, first_token)
        )
    if not isinstance(logits, np.ndarray):
        logits = NUMPY.convert("logits", logits, "float32")
    if logits.dtype.name not in ("float32", "float16", "bfloat16"):
        raise TypeError(f"logits holds {logits.dtype}; expected float32, float16 or bfloat16")
    logits = np.require(logits, logits.dtype.newbyteorder("="), "A")
    if logits.dtype.name == "bfloat16":
        logits = logits.view(np.uint16)
    return TokenStats(
        *forward(NUMPY, logits, tokens, mask, temperature, vocabulary, first_token)[:2]
    )


def forward(
    place: Place,
    logits: Any,
    tokens: Array,
    mask: Array,
    temperature: float,
    vocabulary: int,
    first_token: int,
) -> tuple[Any, Any, Any]:
    """Also returns the states that the backward pass needs."""
    inputs = {"logits": logits, "tokens": place.convert("tokens", tokens, "int64")}
    if mask is not None:
        inputs["mask"] = place.convert("mask", mask, "bool")
    shape = inputs["tokens"].shape
    outputs = {
        "logprobs": place.empty(shape, "float32"),
        "entropy": place.empty(shape, "float32"),
        "states": place.empty((*shape, _native.state_words), "int64"),
    }
    settings = {"temperature": temperature, "vocabulary": vocabulary, "first_token": first_token}
    run(place, "token_stats", inputs, outputs, settings)
    return outputs["logprobs"], outputs["entropy"], outputs["states"]
