"""Runs an estimator of turns within `across`, where the extension would exchange no turns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .arrays import NUMPY, Array, Place, in_numpy
from .call import run
from .ragged import BY_TURN
from .ranks import agree_on, alone, gathered, own_rank
from .registry import LAYOUTS, dtype_of
from .result import Result


def _packed(inputs: Mapping[str, Array], shape: tuple[int, ...]) -> dict[str, Any]:
    """On the host and flat, with each rollout's count of turns in the place of `turn_offsets`."""
    own = {
        name: in_numpy(name, values, dtype_of(name, "float64"))
        for name, values in inputs.items()
        if name not in LAYOUTS["token"]
    }
    own.setdefault("turn_mask", np.ones(shape, bool))
    offsets = own.pop("turn_offsets", None)
    if len(shape) != (2 if offsets is None else 1):
        raise ValueError("turns must be [rollouts, turns], or flat with turn_offsets")
    counts = np.full(shape[0], shape[1]) if offsets is None else np.diff(offsets)
    if counts.sum() != own["turn_mask"].size or (offsets is not None and offsets[0] != 0):
        raise ValueError("turn_offsets must run from 0 to the number of turns")
    for name, values in own.items():
        if values.shape != (wanted := shape if name in BY_TURN else counts.shape):
            raise ValueError(f"{name} has shape {list(values.shape)}; expected {list(wanted)}")
    return {name: values.ravel() for name, values in own.items()} | {"turn_offsets": counts}


def on_whole_groups(
    place: Place,
    method: str,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    settings: dict[str, Any],
) -> Result:
    """Takes what `call.run` takes. Turns are few, so every rank works on those of all."""
    for name in sorted(settings.keys() - {"rollouts"}):
        agree_on(f"{method}'s {name}", settings[name])
    ranks = gathered(_packed(inputs, tuple(outputs[""].shape)))
    if any(rank.keys() != ranks[0].keys() for rank in ranks):
        raise ValueError(f"the ranks give {method} different columns")
    whole = {name: np.concatenate([rank[name] for rank in ranks]) for name in ranks[0]}
    offsets = whole["turn_offsets"] = np.cumsum([0, *whole["turn_offsets"]], dtype=np.int64)
    rows = len(offsets) - 1
    made = {"": np.empty(offsets[-1]), "missing": np.empty(rows, bool)}
    with alone():
        stats = run(NUMPY, method, whole, made, settings | {"rollouts": rows})
    first, end = np.cumsum([0, *(len(rank["turn_offsets"]) for rank in ranks)])[own_rank() :][:2]
    advantages = made[""][offsets[first] : offsets[end]].reshape(tuple(outputs[""].shape))
    outputs[""][...] = place.convert("advantages", advantages, "float64")
    outputs["missing"][...] = place.convert("missing", made["missing"][first:end], "bool")
    return stats
