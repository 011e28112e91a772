"""Runs a method of the extension: converts its columns, and allocates its outputs."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _native
from .arrays import Array, Groups, Place, as_result, numbered, place_of, precision_of
from .deferred import check_later, open_block
from .ranks import joined_ranks
from .registry import dtype_of
from .result import Result, arriving
from .warnings import warn

#: Whether this build can work on CUDA tensors.
has_cuda: bool = _native.has_cuda

_threads = [0]


def release_scratch() -> None:
    """Frees the memory that this thread keeps between calls: at most 256 MiB a back end."""
    _native.release_scratch()


def set_threads(count: int) -> None:
    """The most CPU threads a call may use. 0 follows PyTorch for tensors, and else uses all."""
    if operator.index(count) < 0:
        raise ValueError(f"the number of threads is {count}; expected 0 or above")
    _threads[0] = count


def run(
    place: Place,
    method: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    settings: dict[str, Any],
    fitted: object = None,
    unreported: Collection[str] | None = (),
    reword: Callable[[str], str] | None = None,
) -> Result:
    """Takes arrays that already have the extension's dtypes, and returns only diagnostics.

    It does not warn of those that are `unreported`, or of any if that is None. `reword` puts an
    error in the caller's terms.
    """
    try:
        pending = _native.run(
            method,
            {name: place.export(array) for name, array in inputs.items()},
            {name: place.export(array) for name, array in outputs.items()},
            settings,
            fitted,
            _threads[0] or place.threads,
            place.device,
            place.stream,
            joined_ranks.get(),
        )
    except ValueError as fault:
        raise ValueError(reword(str(fault))) if reword else fault from None
    stats = Result()

    def wait() -> None:
        try:
            stats.diagnostics, stats.counts, warnings = pending.wait()
        except ValueError as fault:
            raise ValueError(reword(str(fault))) if reword else fault from None
        for text in warnings:
            if unreported is not None and text.partition(":")[0] not in unreported:
                warn(text)

    if (block := open_block()) is None:
        wait()
        return stats
    check_later(block, method, wait)
    return arriving(stats, block)


def prepare(
    columns: Mapping[str, Array], settings: dict[str, Any]
) -> tuple[Place, str, dict[str, Any]]:
    """The place, the precision and the converted columns. The first column is needed."""
    first = next(iter(columns))
    if columns[first] is None:
        raise TypeError(f"{first} is needed, but is None")
    given = {name: value for name, value in columns.items() if value is not None}
    if "groups" in columns:
        prepare_groups(given, settings)
    place = place_of(given.values())
    wide = [value for name, value in given.items() if dtype_of(name, "") == ""]
    real = precision_of(wide, "") or precision_of([given.get(first)], place.default_real)
    inputs = {
        name: place.convert(name, value, dtype_of(name, real)) for name, value in given.items()
    }
    for name, array in inputs.items():
        if array.ndim == 0:
            raise ValueError(f"{name} is one number; expected an array")
    if "group_size" in settings:
        settings["rollouts"] = _rows(inputs, first)
    return place, real, inputs


def prepare_groups(given: dict[str, Array], settings: dict[str, Any]) -> None:
    groups: Groups = given.get("groups")
    if isinstance(groups, int | np.integer):
        if "episodes" in given:
            raise TypeError("with episodes, groups must be one id for each rollout")
        settings["group_size"] = given.pop("groups")
        return
    everywhere = joined_ranks.get() is not None
    given["groups"] = numbered(groups, everywhere=everywhere)
    if "episodes" in given:
        given["episodes"] = numbered(given["episodes"], everywhere=everywhere)


def _rows(inputs: Mapping[str, Any], name: str) -> int:
    offsets = inputs.get("reference_offsets" if name == "reference_logprobs" else "offsets")
    return len(inputs[name]) if offsets is None else max(len(offsets) - 1, 0)


def call(
    method: str,
    outputs: Sequence[str],
    columns: Mapping[str, Array],
    *,
    shaped: str | Sequence[int] = "",
    fitted: object = None,
    time_major: bool = False,
    **settings: Any,
) -> Result:
    """Outputs have one value a rollout, unless `shaped` is a shape or the name of a column."""
    place, real, inputs = prepare(columns, settings)
    if isinstance(shaped, str):
        if shaped and shaped not in inputs:
            raise TypeError(f"{shaped} is needed, but is None")
        shaped = inputs[shaped].shape if shaped else (_rows(inputs, next(iter(columns))),)
    # The extension knows the first output by an empty name.
    named = {name: place.empty(shaped, dtype_of(name, real)) for name in outputs[1:]}
    named[""] = place.empty(shaped, real)
    if time_major:
        result = run(place, method, _by_row(inputs), _by_row(named), settings, fitted)
    else:
        result = run(place, method, inputs, named, settings, fitted)
    for name, array in named.items():
        typed = as_result(place, name, array, real) if name else array
        setattr(result, name or outputs[0], typed)
    return result


def _by_row(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Views of [steps, environments] as the extension's [rollouts, tokens]."""
    if "offsets" in arrays:
        raise TypeError("time_major is for arrays of [steps, environments], and takes no offsets")
    return {name: array.T if array.ndim == 2 else array for name, array in arrays.items()}


def token_shape(mask: Array, offsets: Array) -> Sequence[int]:
    """For an output that has no token column to be shaped like."""
    if mask is not None:
        return np.shape(mask)
    if offsets is None or len(offsets) == 0:
        raise TypeError("give a mask or offsets, which say how many tokens there are")
    return (max(int(offsets[-1]), 0),)
