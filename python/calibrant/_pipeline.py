"""Chains stages when the program runs, with the meanings that they have in C++."""

import difflib
from typing import Any, Literal

from ._arrays import Array
from ._call import Result
from ._function_stage import FunctionStage
from ._registry import COLUMNS, SIGNAL_COLUMNS, Kind
from ._run import Run, Signal
from ._stages import Stage, library_stage

Nesting = Literal["outermost", "base", "term"]


class Pipeline:
    """What `pipeline` returns. Call it with the batch's columns, by name."""

    def __init__(self, *parts: object) -> None:
        if not parts:
            raise TypeError("a pipeline needs a stage")
        self._stages: list[Stage] = []
        stages = [stage for part in parts for stage in stages_of(part)]
        self._first = stages[0]._takes
        for stage in stages:
            both = stage._absorb(self._stages[-1]) if self._stages else None
            self._stages[len(self._stages) - (both is not None) :] = [both or stage]

    def __repr__(self) -> str:
        return f"pipeline({', '.join(map(repr, self._stages))})"

    def __call__(self, **columns: Array) -> Result:
        """The Result has every stage's diagnostics and outputs, and the last reward."""
        known = COLUMNS | self._own_columns()
        for name in columns.keys() - known:
            guess = "".join(
                f"; is it {near}?" for near in difflib.get_close_matches(name, known, 1)
            )
            raise TypeError(f"no stage reads a column named {name}{guess}")
        run = Run(columns)
        signal = self._flow(run, "outermost")
        result = run.result
        if signal.estimated:
            result.advantages = signal.values
        else:
            _publish(signal, result)
            result.reward = signal.midpoints if signal.kind == "intervals" else result.reward
        for name in ("advantages", "reward", "turn_rewards", "lower", "upper", "confidence"):
            if getattr(result, name) is not None:
                setattr(result, name, run.place.convert(name, getattr(result, name), run.real))
        result.kept = None if run.kept is None else run.kept == 1
        return result

    def _own_columns(self) -> set[str]:
        return {name for stage in self._stages for name in stage._own_columns()}

    def _flow(self, run: Run, nesting: Nesting, base_filter: Stage | None = None) -> Signal:
        """A `term` of a sum gets no labels. `base_filter` runs just before the estimator."""
        signal = _given(run, self._first) if self._first else None
        may_start = True
        for stage in self._stages:
            if signal is not None:
                _check_order(stage, signal, may_start=may_start)
                if not stage._widens:
                    signal = _labelled(run, signal, nesting)
                if (
                    nesting == "outermost"
                    and not signal.estimated
                    and not (may_start and run.kept is not None)
                ):
                    _publish(signal, run.result)
            if signal is not None and nesting == "base" and stage._role == "estimator":
                signal = signal if base_filter is None else base_filter._apply(run, signal)
                signal, base_filter = run.weigh(signal, run.kept), None

            kept = run.kept
            taken = signal if stage._takes or stage._role == "function" else None
            made = stage._apply(run, taken)
            if made.estimated and not (taken is not None and taken.estimated):
                made = run.zero_dropped(made, run.kept)
            elif taken is None or run.kept is not kept:
                made = run.weigh(made, run.kept)
            signal, may_start = made, stage._role in ("filter", "function") and run.kept is not kept
        if base_filter is not None:
            raise TypeError(f"{base_filter} has no reward to judge; put it inside the base")
        assert signal is not None
        return _labelled(run, signal, nesting)


def pipeline(*stages: Any) -> Pipeline:
    """Chains a source, calibrators, filters, an estimator, and then broadcast or whiten.

    Any of them may be left out. A stage is an instance such as `advantage.Grpo()`, a function such
    as `advantage.grpo`, a pipeline, or a function of your own.

    Your function gets columns by its parameters' names. The signal so far comes as `reward`,
    `token_rewards`, `turn_rewards`, `lower` and `upper`, or `advantages`, or as a first parameter
    that names no column. It returns an array by rollout or by token, a pair of bounds, or a Result:
    one with `advantages` makes it the estimator, and one with `kept` a filter.
    """
    return Pipeline(*stages)


def stages_of(part: object) -> list[Stage]:
    if isinstance(part, Pipeline):
        return part._stages
    if isinstance(part, Stage):
        return [part]
    if isinstance(part, type) and issubclass(part, Stage):
        raise TypeError(f"{part.__name__} is a class; write {part.__name__}()")
    if not callable(part):
        raise TypeError(
            f"a stage must be one of the library's, or a function, not a {type(part).__name__}"
        )
    return [library_stage(part) or FunctionStage(part)]


def _given(run: Run, kind: Kind) -> Signal:
    """The batch's own rewards, for a pipeline that names no source."""
    names = SIGNAL_COLUMNS[kind]
    if not all(name in run.columns for name in names):
        raise TypeError(f"this pipeline names no source, so it needs {' and '.join(names)}")
    return run.checked(
        Signal(kind, *(run.columns[name] for name in names)), report=kind != "intervals"
    )


def _labelled(run: Run, signal: Signal, nesting: Nesting) -> Signal:
    if signal.kind != "intervals" or signal.labelled or nesting == "term":
        return signal
    return run.weigh(run.checked(signal, label=True, report=True), run.kept)


def _check_order(stage: Stage, signal: Signal, *, may_start: bool) -> None:
    if signal.estimated and stage._role not in ("finisher", "function"):
        raise TypeError(f"{stage} cannot follow the estimator")
    if not stage._takes and stage._role != "function" and not may_start:
        raise TypeError(f"{stage} must start its pipeline; reward.Sum adds several sources")


def _publish(signal: Signal, result: Result) -> None:
    result.reward = result.token_rewards = result.turn_rewards = None
    for name, values in signal.columns.items():
        setattr(result, name, values)
