"""Chains stages when the program runs, with the meanings that they have in C++."""

import difflib
import functools
from collections.abc import Iterable
from typing import Any, Literal

from .arrays import Array, as_result
from .effects import with_effects
from .entry import outside_graphs
from .function_stage import FunctionStage
from .loss import Aggregated
from .ragged import padded, trimmed
from .ranks import as_operator, in_step
from .registry import COLUMNS, SIGNAL_COLUMNS, Kind
from .result import Result
from .run import Run, Signal, is_missing
from .settings import switch
from .stages import Flow, Stage, library_stage
from .state import all_or_nothing

Nesting = Literal["outermost", "base", "term"]


class Pipeline:
    """What `pipeline` returns. Call it with the batch's columns, by name."""

    @outside_graphs
    def __init__(self, *parts: object) -> None:
        if not parts:
            raise TypeError("a pipeline needs a stage")
        self._assemble(parts)
        _ = self._end  # checks that the stages fit together

    def _assemble(self, parts: Iterable[object]) -> None:
        self._stages: list[Stage] = []
        stages = [stage for part in parts for stage in stages_of(part)]
        self._first = stages[0]._takes
        #: What the first stage after leading filters would read if it stood alone.
        self._wanted: Kind | Literal[""] = next(
            (stage._takes for stage in stages if stage._role != "filter"), ""
        )
        for stage in stages:
            both = stage._absorb(self._stages[-1]) if self._stages else None
            self._stages[len(self._stages) - (both is not None) :] = [both or stage]

    @functools.cached_property
    def _end(self) -> Flow:
        """What is known of the last signal before any call."""
        return functools.reduce(self._after, self._stages, Flow())

    def _implied(self, stage: Stage) -> Kind | Literal[""]:
        """The batch's rewards that a stage gets if no source comes before it."""
        return self._first if stage is self._stages[0] else stage._takes

    def _after(self, flow: Flow, stage: Stage) -> Flow:
        """Raises TypeError if the stage cannot come next."""
        if flow.estimated and stage._role not in ("finisher", "function"):
            raise TypeError(f"{stage} cannot follow the estimator")
        if flow.kind and not stage._takes and stage._role != "function" and not flow.may_start:
            raise TypeError(f"{stage} must start its pipeline; reward.Sum adds several sources")
        flow = with_effects(flow, stage)
        flow = stage._follow(flow if flow.kind else flow._replace(kind=self._implied(stage)))
        return flow._replace(may_start=stage._role in ("filter", "function"))

    def __getstate__(self) -> dict[str, Any]:
        return {"_stages": _parts_of(self._stages)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """What was stored always opens. Stages that no longer fit together fail in a call."""
        self._assemble(_parts_of(state["_stages"]))

    def __repr__(self) -> str:
        return f"pipeline({', '.join(map(repr, self._stages))})"

    # Any, since mypy would otherwise refuse a typed dictionary of columns after `**`.
    @as_operator
    def __call__(self, *, masked_is_padding: Any = False, **columns: Array) -> Result:
        """The Result has every stage's diagnostics and outputs, and the last reward.

        With `masked_is_padding`, a reward or an episode's flag under the mask is no error. If the
        call fails, no stage has learned from it.
        """
        with all_or_nothing():
            padding = switch("masked_is_padding", masked_is_padding)
            return self._call(columns, masked_is_padding=padding)

    @in_step
    def _call(self, columns: dict[str, Array], *, masked_is_padding: bool) -> Result:
        known = COLUMNS | self._own_columns()
        for name in columns.keys() - known:
            guess = "".join(
                f"; is it {near}?" for near in difflib.get_close_matches(name, known, 1)
            )
            raise TypeError(f"there is no column named {name}{guess}")
        columns, turns = padded(columns)
        run = Run(columns)
        run.masked_is_padding = masked_is_padding
        signal = self._flow(run, "outermost")
        self._refuse_unread(run, signal)
        result = run.result
        if signal.estimated:
            result.advantages = signal.values
            rows = run.shape("rollouts", signal.columns)
            result.missing = is_missing(run.ones(rows) if run.present is None else run.present)
        else:
            _publish(signal, result)
            result.reward = signal.midpoints if signal.kind == "intervals" else result.reward
        for name in ("advantages", "reward", "turn_rewards", "lower", "upper", "confidence"):
            if getattr(result, name) is not None:
                setattr(result, name, as_result(run.place, name, getattr(result, name), run.real))
        result.kept = None if run.kept is None else run.kept == 1
        result.turn_rewards = trimmed(result.turn_rewards, turns)
        if signal.kind == "turns":
            result.advantages = trimmed(result.advantages, turns)
        return result

    def _refuse_unread(self, run: Run, last: Signal) -> None:
        """Any other spare column changes nothing. A lone source may share its batch with others."""
        remedies = {"label": "labels count only for intervals and label budgets"}
        if last.estimated or self._first:
            rewards = ("reward", "token_rewards", "turn_rewards", "reward_parts")
            remedies |= dict.fromkeys(rewards, "add its source with reward.Sum, or leave it out")
        if any(stage._role == "estimator" and stage._adds_up_tokens() for stage in self._stages):
            remedies["next_values"] = "give a row's last as its bootstrap_value"
        for name in sorted(run.unread & remedies.keys()):
            raise TypeError(f"no stage reads `{name}`, so it would be lost; {remedies[name]}")

    def _pays_turns(self, position: int, nesting: Nesting) -> bool:
        """Whether this stage takes turn rewards to tokens that something then adds up."""
        stage, later = self._stages[position], self._stages[position + 1 :]
        if stage._role != "finisher" or stage._takes != "turns":
            return False
        is_hint = any(each._role == "estimator" and not each._adds_up_tokens() for each in later)
        is_added = any(each._adds_up_tokens() for each in later)
        may_be_added = any(each._role in ("function", "filter") for each in later)
        return nesting == "term" or is_added or (may_be_added and not is_hint)

    def _own_columns(self) -> set[str]:
        return {name for stage in self._stages for name in stage._own_columns()}

    def _flow(self, run: Run, nesting: Nesting, base_filter: Stage | None = None) -> Signal:
        """A `term` of a sum gets no labels. `base_filter` runs just before the estimator."""
        if (
            self._first
            and self._wanted
            and self._wanted != self._first
            and SIGNAL_COLUMNS[self._wanted][0] in run.columns
        ):
            raise TypeError(
                "name the source beside this filter, such as reward.Outcome(), "
                "reward.GivenTokens() or reward.JudgeInterval()"
            )
        signal: Signal | None = None
        flow = Flow()
        for position, stage in enumerate(self._stages):
            after = self._after(flow, stage)
            if signal is None and (kind := self._implied(stage)):
                signal = run.weigh(_given(run, kind, stage._role), run.kept)
            if signal is not None:
                signal = signal if stage._widens else _labelled(run, signal, nesting)
                after_filter = flow.may_start and run.kept is not None
                if nesting == "outermost" and not signal.estimated and not after_filter:
                    _publish(signal, run.result)
                if nesting == "base" and stage._role == "estimator":
                    if base_filter is not None:
                        base_filter._apply(run, signal)
                    signal, base_filter = run.weigh(signal, run.kept), None
            kept = run.kept
            if signal is not None and not signal.estimated and self._pays_turns(position, nesting):
                signal = run.native("pay_turns", signal, "tokens", unreported=None)
            else:
                signal = _step(run, stage, signal)
            flow = after._replace(
                kind="" if signal is None else signal.kind,
                estimated=signal is not None and signal.estimated,
                may_start=after.may_start and run.kept is not kept,
            )
        if base_filter is not None:
            raise TypeError(f"{base_filter} has no reward to judge; put it inside the base")
        return _labelled(run, signal or run.weigh(_given(run, "rollouts"), run.kept), nesting)


def pipeline(*stages: Any) -> Pipeline:
    """Chains a source, calibrators, filters, an estimator, and then broadcast or whiten.

    Any of them may be left out. A stage is an instance such as `advantage.Grpo()`, a function such
    as `advantage.grpo`, a pipeline, or a function of your own.

    Your function gets columns by its parameters' names. The signal so far comes as `reward`,
    `token_rewards`, `turn_rewards`, `lower` and `upper`, or `advantages`, or as a first parameter
    that names no column, if no other takes it. It returns an array by rollout or by token, a pair
    of bounds, or a Result: one with `advantages` makes it the estimator, and one with `kept` a
    filter.

    Raises TypeError if the stages do not fit together.
    """
    return Pipeline(*stages)


def stages_of(part: object) -> list[Stage]:
    if isinstance(part, Pipeline):
        return part._stages
    if isinstance(part, Stage):
        return [part]
    if isinstance(part, type) and issubclass(part, Stage):
        raise TypeError(f"{part.__name__} is a class; write {part.__name__}()")
    if isinstance(part, Aggregated):
        raise TypeError(f"{type(part).__name__} is a loss; call it on the pipeline's advantages")
    if not callable(part):
        raise TypeError(
            f"a stage must be one of the library's, or a function, not a {type(part).__name__}"
        )
    return [library_stage(part) or FunctionStage(part)]


def _parts_of(stages: Iterable[object]) -> list[object]:
    return [
        part for each in stages for part in (each._parts() if isinstance(each, Stage) else [each])
    ]


def _step(run: Run, stage: Stage, signal: Signal | None) -> Signal | None:
    """Every stage finds NaN at the missing rollouts, and as advantages they leave it as 0."""
    taken = signal if stage._takes or stage._role == "function" else None
    if taken is not None and taken.estimated:
        taken = run.weigh(taken, run.present)
    kept = run.kept
    made = stage._apply(run, taken)
    if made is None:
        return None
    if made.estimated:
        return run.zero_dropped(made, run.present)
    own_code = stage._role == "function"
    return run.weigh(made, run.kept) if taken is None or own_code or run.kept is not kept else made


def _given(run: Run, kind: Kind, role: str = "") -> Signal:
    """The batch's own rewards, for a pipeline that names no source."""
    names = SIGNAL_COLUMNS[kind]
    if not all(name in run.columns for name in names):
        raise TypeError(f"this pipeline names no source, so it needs {' and '.join(names)}")
    # A finisher's are advantages, and nothing is lost where those are masked.
    given = Signal(kind, *(run.columns[name] for name in names))
    return run.checked(given, quiet=kind == "intervals", padded=role == "finisher")


def _labelled(run: Run, signal: Signal, nesting: Nesting) -> Signal:
    if signal.kind != "intervals" or signal.labelled or nesting == "term":
        return signal
    return run.weigh(run.checked(signal, label=True, quiet=False), run.kept)


def _publish(signal: Signal, result: Result) -> None:
    result.reward = result.token_rewards = result.turn_rewards = None
    for name, values in signal.columns.items():
        setattr(result, name, values)
