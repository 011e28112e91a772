"""The sampled token's log-prob and the entropy, from logits."""

from .._engine.arrays import NUMPY, Array, is_tensor
from .._engine.errors import require
from .._engine.result import TokenStats
from .softmax import (
    differentiable,
    forward,
    numpy_logits,
    on_shards,
    shaping,
    shard,
    temperature_columns,
)


@on_shards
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
    require(tokens=tokens)
    settings = shaping(temperature, softcap, scale) | shard(vocabulary, first_token)
    columns = {
        "tokens": tokens,
        "mask": mask,
        "support": support,
        "support_threshold": support_threshold,
    }
    logits = logits if is_tensor(logits) else numpy_logits("logits", logits)
    columns |= {"logits": logits} | temperature_columns(logits.shape[:-1], temperature)
    if not is_tensor(logits):
        return TokenStats(*forward(NUMPY, "token_stats", columns, settings)[:2])
    moved = {
        name: each.to(logits.device) if is_tensor(each) else each for name, each in columns.items()
    }
    return TokenStats(*differentiable("token_stats", moved, settings))
