"""What all losses share: their terms and aggregation, and the batch that they run on."""

import copy
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias, get_args

import numpy as np

from .. import _native
from .arrays import NUMPY, Array, Place, choice, is_tensor, number, place_of, precision_of
from .call import run
from .deferred import open_block
from .entry import compiling
from .errors import DataError, require, reworded
from .ranks import agree_on, alone, gathered, joined_ranks, jointly, ranks_hold
from .result import Loss as Loss
from .result import Numbers, amend, reporting
from .settings import check_switches

Aggregation: TypeAlias = Literal["token_mean", "rollout_mean", "constant"]
KlEstimator: TypeAlias = Literal["k1", "k2", "k3", "ratio_k3"]
SamplerWeight: TypeAlias = Literal["truncated", "masked", "none"]
SamplerLevel: TypeAlias = Literal["token", "sequence", "geometric"]
BinaryDivergence: TypeAlias = Literal["total_variation", "kl"]

_CHOICES = {
    "aggregate": get_args(Aggregation),
    "kl": get_args(KlEstimator),
    "sampler_weight": get_args(SamplerWeight),
    "sampler_level": get_args(SamplerLevel),
    "divergence": get_args(BinaryDivergence),
}
#: The caller's name for each of the extension's own columns.
_CALLED = {
    "token_advantages": "advantages",
    "own_loss": "the function's loss",
    "own_slope": "the function's derivative",
}
#: The extension's number for each setting that may be None.
_UNSET = {"divisor": 0.0, "off_policy_limit": math.inf, "dual_clip": math.inf, "clip": math.inf}


def _in_callers_terms(first_rollout: int, fault: DataError) -> DataError:
    if first_rollout and (row := fault.row) is not None:
        text = str(fault).replace(f"rollout {row}", f"rollout {first_rollout + row}", 1)
        fault = reworded(fault, text)
        fault.row = first_rollout + row
    return fault._of_column(_CALLED.get(fault.column, fault.column))


def _zero_without_tokens(diagnostics: Numbers, counts: Numbers) -> None:
    if counts["loss"] == 0:
        diagnostics["loss"] = 0.0


@dataclass(frozen=True, kw_only=True)
class Aggregated:
    """The settings of a loss."""

    #: How the tokens' losses become one number: a mean over tokens, a mean of the rollouts' means,
    #: or their sum over `divisor`.
    aggregate: Aggregation = "token_mean"
    #: The whole step's tokens, or its rollouts that have one. None counts those of the batch.
    divisor: float | None = None

    _method: ClassVar[str]

    def __post_init__(self) -> None:
        if compiling():  # the graph makes it again for each call
            return
        if not hasattr(self, "_method"):
            raise TypeError(f"{type(self).__name__} is a base class; use a loss such as Ppo")
        # A constant divisor may come with the call.
        self._traits(1.0 if self.divisor is None else None)
        check_switches(self)

    @jointly
    def divisor_of(self, mask: Array, *, offsets: Array = None) -> float:
        """A batch's part of the step's divisor. Within `across`, it is that of all ranks."""
        if self.aggregate == "constant":
            raise ValueError("a constant divisor does not follow from the batch")
        place = place_of([mask, offsets])
        shape = np.shape(mask) if is_tensor(mask) else NUMPY.convert("mask", mask, "bool").shape
        by_rollout = self.aggregate == "rollout_mean"
        batch = Batch(place, shape, {"mask": mask, "offsets": offsets}, needs_rollouts=by_rollout)
        ranks_hold("rollouts")
        agree_on("whether the divisor counts rollouts", by_rollout)
        rollouts = batch.rollout_of_tokens()[batch.columns["mask"]]
        count = len(rollouts)
        if by_rollout and count > 0:
            count = 1 + int((rollouts[1:] != rollouts[:-1]).sum())
        return float(sum(gathered(count)))

    def _settings(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    def _numbers(self, divisor: float | None) -> dict[str, float]:
        given = self._settings()
        if divisor is not None:
            given["divisor"] = divisor
        if given["divisor"] is None and self.aggregate == "constant":
            raise ValueError("aggregate='constant' needs a divisor")
        numbers = dict(NO_TERMS)
        for name, value in given.items():
            if name in _CHOICES:
                numbers[name] = choice(name, value, _CHOICES[name])
            else:
                numbers[name] = (
                    _UNSET[name] if value is None and name in _UNSET else number(name, value)
                )
        return numbers

    def _traits(self, divisor: float | None = 1.0) -> dict[str, bool]:
        """What `check_loss` in native/loss_methods.cpp says. It also checks the settings."""
        return _native.check(self._method, self._numbers(divisor), None)

    def _needs_rollouts(self) -> bool:
        return self.aggregate == "rollout_mean"

    def _batch_of(self, columns: dict[str, Array]) -> "Batch":
        """The first column gives the shape."""
        place, first = place_of(columns.values()), next(iter(columns))
        real = _precision(columns)
        values = place.convert(first, columns[first], real)
        return self._batch(place, values.shape, columns | {first: values}, real)

    def _batch(self, place: Any, shape: Any, columns: dict[str, Array], real: str) -> "Batch":
        needs_rollouts = len(shape) == 1 and self._needs_rollouts()
        return Batch(place, shape, columns, real, needs_rollouts=needs_rollouts)

    def _run(
        self,
        batch: "Batch",
        columns: Mapping[str, Any],
        divisor: float | None,
        **changed: float,
    ) -> tuple[Loss, Any, Any]:
        """The loss with no graph, and the gradients by the first column and by any entropy."""
        wanted = ["", "entropy_gradient"] if "entropy" in batch.columns else [""]
        outputs = {name: batch.place.empty(batch.shape, batch.real) for name in wanted}
        if open_block() is not None and is_tensor(outputs[""]):  # the diagnostics would wait
            outputs["total"] = batch.place.empty([1], "float64")
        numbers = self._numbers(divisor) | changed
        ranks_hold("rollouts")
        stats = run(
            batch.place,
            self._method,
            batch.columns | dict(columns),
            outputs,
            numbers,
            relocate=functools.partial(_in_callers_terms, batch.first_rollout),
        )
        amend(stats, _zero_without_tokens)
        is_given = divisor is not None or self.divisor is not None
        if is_given and numbers["divisor"] == 0 and stats.counts["loss"] > 0:
            raise ValueError("divisor is 0, but the batch has tokens")
        value = outputs["total"][0] if "total" in outputs else stats.diagnostics["loss"]
        return reporting(Loss(value, {}, {}), stats), outputs[""], outputs.get("entropy_gradient")


#: The extension's settings for a loss with no further terms.
NO_TERMS: dict[str, float] = {
    **dict.fromkeys(
        [
            "kl_weight",
            "entropy_bonus",
            "sampler_weight",
            "sampler_level",
            "sampler_floor",
            "continuous_actions",
        ],
        0.0,
    ),
    "kl": get_args(KlEstimator).index("k3"),
    "sampler_cap": 2.0,
    "off_policy_limit": math.inf,
}


class Batch:
    """A loss's columns in the precision `real`, each with one value a token."""

    #: Where it starts in the caller's batch, if it is a part of that.
    first_rollout = 0

    def __init__(
        self,
        place: Place,
        shape: Sequence[int],
        given: Mapping[str, Array],
        real: str = "float64",
        *,
        needs_rollouts: bool,
    ) -> None:
        self.place, self.shape, self.real = place, tuple(shape), real
        self.columns: dict[str, Any] = {}
        if len(self.shape) not in (1, 2):
            raise ValueError(
                f"the batch has shape {list(shape)}; "
                "expected [rollouts, tokens], or [tokens] with offsets"
            )
        if has_offsets := given.get("offsets") is not None:
            self.columns["offsets"] = place.convert("offsets", given["offsets"], "int64")
            if len(self.shape) == 2 or self.columns["offsets"].ndim != 1:
                raise ValueError("offsets are one list, and go with flat arrays of [all tokens]")
        elif len(self.shape) == 1:
            if needs_rollouts:
                raise ValueError(
                    "this loss needs to know its rollouts; "
                    "give arrays of [rollouts, tokens], or offsets"
                )
            self.columns["offsets"] = self._counting(self.shape[0] + 1)
        if given.get("mask") is None:
            self.columns["mask"] = self._filled(self.shape, "bool")
        for name, value in given.items():
            if value is not None and name not in ("offsets", "advantages"):
                self.columns[name] = self.by_token(name, value)
        if "advantages" in given:
            self.columns["token_advantages"] = self._advantages(given["advantages"], has_offsets)

    def _filled(self, shape: Sequence[int], dtype: str) -> Any:
        """Ones that are made on the device, since a copy to it would wait."""
        ones = self.place.empty(shape, dtype)
        ones[...] = 1
        return ones

    def _counting(self, count: int) -> Any:
        return self._filled([count], "int64").cumsum(0) - 1

    def part(self, first: int, end: int, offsets: Sequence[int]) -> "Batch":
        """Some of its rollouts, with no copy. `offsets` are the batch's own, on the host."""
        part = copy.copy(self)
        cut = slice(first, end) if len(self.shape) == 2 else slice(offsets[first], offsets[end])
        part.columns = {
            name: each[first : end + 1] - cut.start if name == "offsets" else each[cut]
            for name, each in self.columns.items()
        }
        part.shape, part.first_rollout = tuple(part.columns["mask"].shape), first
        return part

    def by_token(self, name: str, value: Array) -> Any:
        array = self.place.convert(name, value, "bool" if name == "mask" else self.real)
        if tuple(array.shape) != self.shape:
            raise ValueError(
                f"{name} has shape {list(array.shape)}; "
                f"expected {list(self.shape)}, one value a token"
            )
        return array

    @property
    def rollouts(self) -> int:
        return (
            max(len(self.columns["offsets"]) - 1, 0) if "offsets" in self.columns else self.shape[0]
        )

    def rollout_of_tokens(self) -> Any:
        """Each unmasked token's rollout, and 0 at the others."""
        layout: dict[str, Any] = {
            name: self.columns[name] for name in ("mask", "offsets") if name in self.columns
        }
        numbers = self.place.convert("reward", self._counting(self.rollouts), "float64")
        rows = self.place.empty(self.shape, "float64")
        with alone():
            inputs = {"reward": numbers, **layout}
            run(self.place, "broadcast", inputs, {"": rows}, {})
        # If the offsets are bad and the call is deferred, the rows are undefined until it raises.
        return (rows.long() if is_tensor(rows) else rows.astype(np.int64)).clip(
            0, self.rollouts - 1
        )

    def _advantages(self, given: Array, has_offsets: bool) -> Any:
        require(advantages=given)
        values = self.place.convert("advantages", given, self.real)
        shape = tuple(values.shape)
        if shape == self.shape:
            offsets: Any = self.columns.get("offsets")
            if has_offsets and shape == (self.rollouts,) and (offsets[1:] == offsets[:-1]).any():
                raise ValueError(
                    "advantages could be by token or by rollout, since there are as many of each; "
                    "leave out the empty rollouts, or give them as [rollouts, 1]"
                )
            return values
        if shape not in ((self.rollouts,), (self.rollouts, 1)):
            if self.shape == (self.rollouts,):
                raise ValueError(
                    f"advantages has shape {list(shape)}; give one a token, or the rollouts' "
                    "offsets"
                )
            raise ValueError(
                f"advantages has shape {list(shape)}; expected [{self.rollouts}] or "
                f"{list(self.shape)}, one value a rollout or a token"
            )
        if len(self.shape) == 1:
            return values.reshape(-1)[self.rollout_of_tokens()]
        rows = values.reshape(-1, 1)
        return rows.expand(self.shape) if is_tensor(rows) else np.broadcast_to(rows, self.shape)


def _precision(columns: Mapping[str, Array]) -> str:
    """Ranks agree on float64 without asking."""
    narrow = joined_ranks.get() is None
    first = precision_of([next(iter(columns.values()))], "float64")
    numbers = [value for name, value in columns.items() if name != "mask"]
    return precision_of(numbers, first) if narrow and first == "float32" else "float64"


def loss_of(stats: Loss, inputs: Sequence[Array], gradients: Sequence[Any]) -> Loss:
    """Ties the loss to those of `inputs` that are tensors."""
    place = place_of(gradients)
    real = precision_of(inputs[:1], place.default_real)
    typed: list[Any] = [
        each if each is None else place.convert("gradient", each, real) for each in gradients
    ]
    if not is_tensor(typed[0]):
        return reporting(Loss(stats.loss, {}, {}, typed[0]), stats)
    from .autograd import attached, scalar_beside, scaled

    tensors = [each if is_tensor(each) else None for each in inputs]
    loss = attached([scalar_beside(typed[0], stats.loss)], tensors, typed, scaled)[0]
    return reporting(Loss(loss, {}, {}, typed[0]), stats)
