"""The sampled token's log-prob and the entropy, from logits."""

import sys
from typing import NamedTuple

import numpy as np

from ._arrays import NUMPY, Array, is_tensor
from ._ranks import jointly, locally
from ._softmax import forward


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
    # torch.compile cannot trace the guards. The operator's own still keep the ranks in step.
    compiling = is_tensor(logits) and sys.modules["torch"].compiler.is_compiling()
    compute = _token_stats if compiling else _of_shards if vocabulary else _of_whole_rows
    return compute(logits, tokens, temperature, mask, vocabulary, first_token)


def _token_stats(
    logits: Array, tokens: Array, temperature: float, mask: Array, vocabulary: int, first_token: int
) -> TokenStats:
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


_of_shards, _of_whole_rows = jointly(_token_stats), locally(_token_stats)
