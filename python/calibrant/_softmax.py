"""The forward pass over logits, for NumPy and PyTorch alike."""

from typing import Any

from . import _native
from ._arrays import Array, Place
from ._call import run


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
