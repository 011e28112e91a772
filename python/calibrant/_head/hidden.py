"""From the last hidden states to log-probs, a loss or a divergence, without the whole logits."""

from .._engine.arrays import Array
from .._engine.errors import require
from .._engine.loss import Loss
from .._engine.objective import Objective
from .._engine.ranks import jointly
from .._engine.result import TokenStats
from .._engine.settings import switch
from .divergence import listed
from .softmax import (
    DivergenceKind,
    TopK,
    comparison,
    on_shards,
    shaping,
    shard,
    temperature_columns,
)


@on_shards
def head_stats(
    hidden: Array,
    weight: Array,
    tokens: Array,
    *,
    mask: Array = None,
    bias: Array = None,
    temperature: Array = 1.0,
    softcap: float | None = None,
    scale: float = 1.0,
    support: Array = None,
    support_threshold: Array = None,
    vocabulary: int = 0,
    first_token: int = 0,
    chunk_rows: int | None = None,
) -> TokenStats:
    """`token_stats` of hidden @ weight.T + bias. Both results are differentiable.

    `hidden` is a tensor of [tokens, size] or [rollouts, tokens, size], and `weight` one of
    [vocabulary, size]. A masked row is not read. Within `across`, the weight may be this rank's
    rows of a `vocabulary`, from `first_token` on. A chunk is by default 320 MB of logits on a CPU,
    and four times that on a GPU.
    """
    from .passes import by_token

    require(tokens=tokens)
    given = {"hidden": hidden, "weight": weight, "bias": bias, "tokens": tokens, "mask": mask}
    given |= {"support": support, "support_threshold": support_threshold}
    given |= temperature_columns(getattr(hidden, "shape", ())[:-1], temperature)
    settings = shaping(temperature, softcap, scale) | shard(vocabulary, first_token)
    return TokenStats(*by_token("token_stats", given, settings, chunk_rows))


@jointly
def head_loss(
    hidden: Array,
    weight: Array,
    tokens: Array,
    objective: Objective,
    *,
    advantages: Array,
    old_logprobs: Array = None,
    mask: Array = None,
    offsets: Array = None,
    sampler_logprobs: Array = None,
    ref_policy_logprobs: Array = None,
    divisor: float | None = None,
    bias: Array = None,
    temperature: Array = 1.0,
    softcap: float | None = None,
    scale: float = 1.0,
    support: Array = None,
    support_threshold: Array = None,
    vocabulary: int = 0,
    first_token: int = 0,
    chunk_rows: int | None = None,
    skip: bool = True,
) -> Loss:
    """The objective on `head_stats`' results. It makes the gradients in the same pass.

    Without a KL term or an entropy bonus, rollouts whose advantages are all 0 cannot contribute.
    They are skipped, and the diagnostics that leave them out then have names such as
    `active_entropy`. With `skip=False` none is, and the result has `stats` too.

    A loss that couples a rollout's tokens, such as GSPO, computes the logits twice for a rollout
    that is longer than a chunk. On a GPU the head waits once, to learn which rows count, but a
    `Custom` loss waits at each chunk.
    """
    from .fused_loss import fused_loss

    require(tokens=tokens)
    given = {"hidden": hidden, "weight": weight, "bias": bias, "tokens": tokens, "mask": mask}
    given |= {"support": support, "support_threshold": support_threshold}
    given |= temperature_columns(getattr(hidden, "shape", ())[:-1], temperature)
    settings = shaping(temperature, softcap, scale) | shard(vocabulary, first_token)
    columns = {
        "advantages": advantages,
        "old_logprobs": old_logprobs,
        "offsets": offsets,
        "sampler_logprobs": sampler_logprobs,
        "ref_policy_logprobs": ref_policy_logprobs,
    }
    skip = switch("skip", skip)
    return fused_loss(
        given, settings, objective, columns, divisor=divisor, skip=skip, chunk_rows=chunk_rows
    )


@on_shards
def head_divergence(
    hidden: Array,
    weight: Array,
    teacher_hidden: Array | TopK,
    teacher_weight: Array = None,
    *,
    kind: DivergenceKind,
    beta: float = 0.5,
    mask: Array = None,
    token_weights: Array = None,
    bias: Array = None,
    temperature: Array = 1.0,
    softcap: float | None = None,
    scale: float = 1.0,
    teacher_bias: Array = None,
    teacher_temperature: Array = None,
    teacher_softcap: float | None = None,
    teacher_scale: float = 1.0,
    vocabulary: int = 0,
    first_token: int = 0,
    chunk_rows: int | None = None,
) -> Array:
    """`divergence` of two heads over one vocabulary, or of a head from a `TopK`.

    The hidden sizes may differ. Only the student gets a gradient. With `token_weights`, one a token
    or one number for all, the result is the weighted sum. Its gradients are then made in the same
    pass, which saves computing the logits again.
    """
    from .passes import by_token, weighted_divergence

    given = {"hidden": hidden, "weight": weight, "bias": bias, "mask": mask}
    if not isinstance(teacher_hidden, TopK):
        given |= {
            "teacher_hidden": teacher_hidden,
            "teacher_weight": teacher_weight,
            "teacher_bias": teacher_bias,
        }
    elif teacher_weight is None and teacher_bias is None:
        given |= listed(teacher_hidden)
    else:
        raise TypeError("a TopK takes no teacher_weight or teacher_bias")
    taught = teacher_temperature, teacher_softcap, teacher_scale
    given |= temperature_columns(
        getattr(hidden, "shape", ())[:-1], temperature, teacher_temperature, teacher_hidden
    )
    settings = shaping(temperature, softcap, scale) | shard(vocabulary, first_token)
    settings |= comparison(kind, beta, teacher_hidden, temperature, *taught)
    if token_weights is not None:
        return weighted_divergence(given, settings, token_weights, chunk_rows)
    return by_token("divergence", given, settings, chunk_rows)[0]
