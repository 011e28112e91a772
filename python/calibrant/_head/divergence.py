"""A student's divergence from a teacher, from logits."""

from typing import Any

from .._engine.arrays import NUMPY, Array, TorchPlace, is_tensor
from .softmax import (
    DivergenceKind,
    Settings,
    TopK,
    comparison,
    differentiable,
    forward,
    numpy_logits,
    on_shards,
    shaping,
    shard,
    temperature_columns,
)


@on_shards
def divergence(
    logits: Array,
    teacher: Array | TopK,
    *,
    kind: DivergenceKind,
    beta: float = 0.5,
    mask: Array = None,
    temperature: Array = 1.0,
    softcap: float | None = None,
    scale: float = 1.0,
    teacher_temperature: Array = None,
    teacher_softcap: float | None = None,
    teacher_scale: float = 1.0,
    vocabulary: int = 0,
    first_token: int = 0,
) -> Array:
    """One float32 value a row, and 0 where the mask is. On tensors the student gets a gradient.

    The teacher is logits like the student's, or a `TopK`, whose other tokens count as one. For the
    student's p and the teacher's q, `forward_kl` is KL(q || p), and `reverse_kl` is KL(p || q).
    `jsd` mixes `beta` of q with the rest of p. A teacher's logits take the student's `temperature`,
    unless they have their own. Columns that only one side has are padding, and must hold next to no
    probability. The other settings are those of `token_stats`.
    """
    settings = shaping(temperature, softcap, scale) | shard(vocabulary, first_token)
    settings |= comparison(
        kind, beta, teacher, temperature, teacher_temperature, teacher_softcap, teacher_scale
    )
    student = logits if is_tensor(logits) else numpy_logits("logits", logits)
    by_row = temperature_columns(student.shape[:-1], temperature, teacher_temperature, teacher)
    compare = _of_tensors if is_tensor(logits) else _of_arrays
    return compare(student, teacher, by_row | {"mask": mask}, settings)


def listed(teacher: TopK) -> dict[str, Array]:
    if teacher.tokens is None or teacher.logprobs is None:
        raise TypeError("a TopK needs its tokens and its logprobs")
    return {"teacher_tokens": teacher.tokens, "teacher_logprobs": teacher.logprobs}


def _of_arrays(
    logits: Array, teacher: Array, by_row: dict[str, Array], settings: Settings
) -> Array:
    columns = {"logits": logits}
    if isinstance(teacher, TopK):
        columns |= listed(teacher)
    else:
        columns["teacher_logits"] = numpy_logits("teacher_logits", teacher)
        if columns["teacher_logits"].dtype != columns["logits"].dtype:
            columns = {name: array.astype("float32", copy=False) for name, array in columns.items()}
    return forward(NUMPY, "divergence", columns | by_row, settings)[0]


def _of_tensors(logits: Any, teacher: Any, by_row: dict[str, Array], settings: Settings) -> Array:
    if isinstance(teacher, TopK):
        columns = listed(teacher)
    elif is_tensor(teacher) and teacher.dtype == logits.dtype:
        columns = {"teacher_logits": teacher.detach()}
    else:
        columns = {
            "teacher_logits": TorchPlace(logits).convert("teacher_logits", teacher, "float32")
        }
        logits = logits.float() if logits.element_size() == 2 else logits
    return differentiable("divergence", columns | by_row | {"logits": logits}, settings)[0]
