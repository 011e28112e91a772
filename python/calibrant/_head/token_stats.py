"""The sampled token's log-prob and the entropy, from logits."""

import sys

from .._engine.arrays import NUMPY, Array, is_tensor
from .._engine.ranks import jointly, locally
from .._engine.result import TokenStats
from .softmax import forward, numpy_logits, shaping, shard, temperature_columns


def token_stats(
    logits: Array,
    tokens: Array,
    temperature: Array = 1.0,
    mask: Array = None,
    *,
    vocabulary: int = 0,
    first_token: int = 0,
    softcap: float | None = None,
    scale: float = 1.0,
    support: Array = None,
    support_threshold: Array = None,
) -> TokenStats:
    """Reads each logit once, where it lies. On tensors both results are differentiable.

    `logits` is [rows, vocabulary] or [rollouts, tokens, vocabulary] in float32, float16 or
    bfloat16, with any strides. Within `across`, it may be this rank's shard of a `vocabulary`, from
    `first_token` on; every rank then passes the same tokens, and gets the whole result.

    The softmax is over z = softcap * tanh(scale * logits / softcap) / temperature, which is a
    number, or an array with one for each rollout or token. To renormalise the log-prob over what
    the sampler could draw, give each row's `support`, a list of ids with -1 as padding, or else its
    `support_threshold`, the least z. The entropy stays the whole row's.
    """
    # torch.compile cannot trace the guards. The operator's own still keep the ranks in step.
    compiling = is_tensor(logits) and sys.modules["torch"].compiler.is_compiling()
    compute = _token_stats if compiling else _of_shards if vocabulary else _of_whole_rows
    columns = {
        "tokens": tokens,
        "mask": mask,
        "support": support,
        "support_threshold": support_threshold,
    }
    return compute(logits, columns, temperature, softcap, scale, vocabulary, first_token)


def _token_stats(
    logits: Array,
    columns: dict[str, Array],
    temperature: Array,
    softcap: float | None,
    scale: float,
    vocabulary: int,
    first_token: int,
) -> TokenStats:
    if columns["tokens"] is None:
        raise TypeError("tokens is needed, but is None")
    settings = shaping(temperature, softcap, scale)
    logits = logits if is_tensor(logits) else numpy_logits("logits", logits)
    columns = columns | temperature_columns(logits.shape[:-1], temperature)
    if is_tensor(logits):
        from .torch_ops import differentiable

        return TokenStats(*differentiable(logits, columns, settings, vocabulary, first_token))
    columns = {"logits": logits, **columns}
    return TokenStats(
        *forward(NUMPY, "token_stats", columns, settings | shard(vocabulary, first_token))[:2]
    )


_of_shards, _of_whole_rows = jointly(_token_stats), locally(_token_stats)
