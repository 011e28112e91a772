"""The stages that hold other stages."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .arrays import Array, where
from .effects import one_discount
from .pipeline import Pipeline, stages_of
from .ranks import agree_on
from .registry import Kind
from .run import Run, Signal, is_missing, misfit
from .stages import OF_A_SOURCE, Flow, NativeStage, Stage

#: The usual weight of a signal beside a base's advantage.
BETA = 0.1
#: The checks below serve when a stage is built, and again in a call.
Known = TypeVar("Known", Flow, Signal)


def _source(owner: Stage, end: Known) -> Known:
    if end.estimated:
        raise TypeError(f"a source in {type(owner).__name__} has no estimator")
    return end


def _verifier(owner: Stage, end: Known) -> Known:
    if end.kind and end.kind != "unknown" and _source(owner, end).kind != "rollouts":
        raise misfit("`against`", end.kind, "rollouts")
    return end


def _base(end: Known) -> Known:
    if end.kind != "unknown" and not (end.estimated and end.kind == "rollouts"):
        raise TypeError("Reshaped needs an estimator for whole rollouts, like Grpo()")
    return end


def _kind_of_sum(kinds: Collection[str]) -> Kind:
    for lossy in ("intervals", "turns"):
        if lossy in kinds and "tokens" in kinds:
            raise misfit("a sum with tokens", lossy, "tokens")
    if "turns" in kinds and len(kinds) > 1:
        raise misfit("a sum with rollouts", "turns", "rollouts")
    finest: tuple[Kind, ...] = ("tokens", "turns", "intervals")
    return next((kind for kind in finest if kind in kinds), "rollouts")


class Weighted(Stage):
    """A `source`, or a pipeline with no estimator, times a `weight`, which may be negative."""

    _role = "source"

    def __init__(self, weight: float, source: Any) -> None:
        if isinstance(weight, Stage) or callable(weight):
            raise TypeError("the weight comes first, as in reward.Weighted(0.5, source)")
        if not math.isfinite(weight):
            raise ValueError(f"the weight is {weight}; expected a finite number")
        self._weight, self._term = float(weight), Pipeline(source)
        _source(self, self._term._end)

    def __repr__(self) -> str:
        return f"reward.Weighted({self._weight}, {self._term})"

    def _own_columns(self) -> set[str]:
        return self._term._own_columns()

    def _follow(self, flow: Flow) -> Flow:
        return self._term._end

    def _apply(self, run: Run, signal: Signal | None) -> Signal:
        agree_on("reward.Weighted's weight", self._weight)
        own, weight = _source(self, self._term._flow(run, "term")), self._weight
        lowest, highest = sorted(weight * end for end in own.range)
        if own.kind != "intervals":
            return Signal(own.kind, weight * own.values, None, (lowest, highest))
        lower, upper = (own.upper, own.values) if weight < 0 else (own.values, own.upper)
        return Signal(own.kind, weight * lower, weight * upper, (lowest, highest))


class Sum(Stage):
    """The sum of sources, each of which may be a pipeline with its own calibrators.

    Beside tokens, a rollout's reward is paid at its last unmasked token. Beside intervals it is a
    point within its source's range. The sum is missing wherever any of its terms is.
    """

    _role = "source"

    def __init__(self, *sources: Any) -> None:
        if not sources:
            raise TypeError("a sum needs a source")
        self._terms = [Pipeline(source) for source in sources]
        self._follow(Flow())

    def __repr__(self) -> str:
        return f"reward.Sum({', '.join(map(repr, self._terms))})"

    def _own_columns(self) -> set[str]:
        return {name for term in self._terms for name in term._own_columns()}

    def _follow(self, flow: Flow) -> Flow:
        ends = [_source(self, term._end) for term in self._terms]
        kinds = {end.kind for end in ends}
        known = _kind_of_sum(kinds - {"unknown"})
        effects = frozenset[str]().union(*(end.effects for end in ends))
        discount = None
        for end in ends:
            discount = one_discount(discount, end.discount, "another term")
        return flow._replace(
            kind="unknown" if "unknown" in kinds else known,
            # Beside another term, a trust sets their ratio, which no estimator undoes.
            effects=effects - {"scales_groups"} if len(ends) > 1 else effects,
            discount=discount,
        )

    def _apply(self, run: Run, signal: Signal | None) -> Signal:
        terms = [_source(self, term._flow(run, "term")) for term in self._terms]
        kind = _kind_of_sum({term.kind for term in terms})
        if kind in ("tokens", "turns"):
            alike = map(run.as_tokens, terms) if kind == "tokens" else terms
            return Signal(kind, functools.reduce(operator.add, (term.values for term in alike)))
        ends = sum(term.range[0] for term in terms), sum(term.range[1] for term in terms)
        lower = sum(term.values for term in terms)
        if kind == "rollouts":
            return Signal("rollouts", lower, None, ends)
        for term in (term for term in terms if term.kind == "rollouts"):
            # A reward at an end of its range may have been rounded to float32.
            allowed = (*term.range, *np.array(term.range, np.float32).tolist())
            if ((term.values < min(allowed)) | (term.values > max(allowed))).any():
                raise ValueError(
                    f"a plain reward beside intervals is outside its range, {term.range}; "
                    "set its source's lowest and highest"
                )
        upper = sum(term.values if term.upper is None else term.upper for term in terms)
        return Signal("intervals", lower, upper, ends)


def _or_zero(values: Array) -> Array:
    return where(~is_missing(values), values, 0.0)


class ReliabilityProduct(Stage):
    """Scales any signal by its trust t, the product of factors such as `Discrimination()`.

    An interval widens towards its range. On a signal that is not by token, the token factors give
    their mean over the row. Group factors compare the signal with `reward`, or with the source
    `against`.
    """

    _takes = "tokens"
    _widens = True

    def __init__(self, *factors: Any, against: Any = None) -> None:
        self._factors: list[NativeStage] = []
        for factor in (stage for part in factors for stage in stages_of(part)):
            if not isinstance(factor, NativeStage) or not factor._role.endswith("factor"):
                raise TypeError(
                    f"{factor} is no factor; a function that scales the signal is a stage by itself"
                )
            self._factors.append(factor)
        # Group factors judge the signal as it arrives.
        self._factors.sort(key=lambda factor: factor._role != "group factor")
        if against is not None and not any(
            factor._role == "group factor" for factor in self._factors
        ):
            raise TypeError("`against` needs a group factor")
        self._against = None if against is None else Pipeline(against)
        if self._against is not None:
            _verifier(self, self._against._end)
        self._gives_trust = False

    def trust(self) -> Stage:
        """A stage that gives each token's trust t itself, such as to weigh a divergence by."""
        stage = copy.copy(self)
        stage._gives_trust = True
        return stage

    def __repr__(self) -> str:
        factors = ", ".join(map(repr, self._factors))
        return f"calibrate.ReliabilityProduct({factors})" + ".trust()" * self._gives_trust

    def _own_columns(self) -> set[str]:
        own = {name for factor in self._factors for name in factor._own_columns()}
        return own if self._against is None else own | self._against._own_columns()

    def _effects(self) -> frozenset[str]:
        return frozenset[str]().union(*(factor._effects() for factor in self._factors))

    def _follow(self, flow: Flow) -> Flow:
        if self._gives_trust and (flow.kind == "intervals" or flow.kind == "turns"):
            raise misfit(self, flow.kind, "tokens")
        return flow._replace(kind="tokens") if self._gives_trust else flow

    def _apply(self, run: Run, signal: Signal | None) -> Signal:
        assert signal is not None
        verdicts: dict[str, Array] = {}
        if self._against is not None:
            verdicts = _verifier(self, self._against._flow(run, "term")).columns

        def weigh(factor: NativeStage, tokens: Signal, trust: Array = None, **more: Any) -> Signal:
            gives: Kind = "rollouts" if "weights_only" in more else "tokens"
            return run.native(
                factor._method.name,
                tokens,
                gives,
                columns=verdicts if trust is None else verdicts | {"earlier_trust": trust},
                unreported=(*OF_A_SOURCE, "earlier_trust"),
                **factor._arguments(),
                **more,
            )

        if self._gives_trust or signal.kind == "tokens":
            return self._by_token(run, run.as_tokens(signal), weigh)
        trust = ones = run.ones(run.shape("rollouts", signal.columns))
        by_token = None
        for factor in self._factors:
            if factor._role == "token factor":
                by_token = weigh(
                    factor,
                    by_token
                    or run.native("broadcast", Signal("rollouts", ones), "tokens", unreported=None),
                )
            else:
                layout = "turn" if signal.kind == "turns" else "none"
                values = signal if layout == "turn" else Signal("turns", signal.midpoints[:, None])
                trust = trust * weigh(factor, values, weights_only=True, layout=layout).values
        if by_token is not None:
            means = run.native("token_mean", by_token, "rollouts", unreported=None).values
            trust = trust * where(~is_missing(means), means, 1.0)
        return replace(run.weigh(signal, trust), labelled=False)

    def _by_token(self, run: Run, tokens: Signal, weigh: Callable[..., Signal]) -> Signal:
        """The rows' weights wait for a factor that has to write the tokens in any case."""
        scaled, by_row = tokens, None
        if self._gives_trust:
            ones = run.spread(run.ones(run.shape("rollouts", tokens.columns)), tokens)
            scaled = Signal("tokens", where(~is_missing(tokens.values), ones, math.nan))
        for position, factor in enumerate(self._factors, 1):
            is_last = position == len(self._factors) and not self._gives_trust
            if factor._role == "token factor" or is_last:
                scaled, by_row = weigh(factor, scaled, by_row), None
            else:
                weights = weigh(factor, tokens, weights_only=True).values
                by_row = weights if by_row is None else by_row * weights
        return run.weigh(scaled, by_row)


class Reshaped(Stage):
    """The advantage of the `base`, plus `beta` times the signal, of any kind.

    The base is an estimator for `reward`, or a whole pipeline. A filter just before this stage
    judges the base's rewards.
    """

    _role = "estimator"
    _takes = "tokens"

    def __init__(self, base: Any, *, beta: float = BETA) -> None:
        if not 0 <= beta < math.inf:
            raise ValueError(f"beta is {beta}; expected a finite number, 0 or above")
        self._base, self._beta = Pipeline(base), beta
        _base(self._base._end)
        self._filter: Stage | None = None

    def _absorb(self, earlier: Stage) -> Stage | None:
        if earlier._role != "filter" or self._filter is not None:
            return None
        both = copy.copy(self)
        both._filter = earlier
        return both

    def _parts(self) -> list[object]:
        if self._filter is None:
            return [self]
        bare = copy.copy(self)
        bare._filter = None
        return [self._filter, bare]

    def __repr__(self) -> str:
        own = f"advantage.Reshaped({self._base}, beta={self._beta})"
        return own if self._filter is None else f"{self._filter}, {own}"

    def _own_columns(self) -> set[str]:
        return self._base._own_columns()

    def _follow(self, flow: Flow) -> Flow:
        return flow._replace(
            kind="rollouts" if flow.kind == "intervals" else flow.kind, estimated=True
        )

    def _apply(self, run: Run, signal: Signal | None) -> Signal:
        assert signal is not None
        agree_on("advantage.Reshaped's beta", self._beta)
        base = _base(self._base._flow(run, "base", self._filter))
        base = run.weigh(base, run.present)
        if signal.kind in ("rollouts", "intervals"):
            return Signal(
                "rollouts", base.values + self._beta * _or_zero(signal.midpoints), estimated=True
            )
        made = run.native(
            "reshaped",
            signal,
            "tokens",
            columns=base.columns,
            unreported=None,
            layout=signal.kind[:-1],
            beta=self._beta,
        )
        return replace(made, estimated=True)
