"""Any pipeline as a trainer's method."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch

from .. import advantage, calibrate
from .._engine.pipeline import Pipeline
from .._engine.ragged import BY_TURN
from .._engine.result import Result
from ..servers import Judge
from ._methods import USUAL_AGGREGATION, Grpo, Method, check_veto
from ._rehearsal import learners, leaves, rehearsed
from ._rlpr import Rlpr
from ._step import Step
from ._teacher import Teacher
from ._turns import TURN_ARGUMENTS, for_each_turn, turn_scores

_TAUGHT = {"teacher_logprobs", "teacher_entropy", "teacher_pass_rate"}
_NOT_FROM_FUNCTIONS = {"reward", "length", "logprobs", "ref_policy_logprobs"}
_REFERENCE = {"reference_logprobs", "baseline_logprobs"}
_BOUNDS = {"turn_begin", "turn_end"}
_SCALING = (advantage.BatchScaled, advantage.Decoupled, advantage.Whiten)


class Composed(Method):
    """Gives a pipeline the columns that it reads. A bare pipeline as the method stands for this.

    `columns` are functions by a column's name, which are called like reward functions. A `teacher`
    is as for `Trac`, and `reference` is an `Rlpr`, which says how to score the reference answer.
    Other columns come from the trainer, from a reward function of that name, or from the dataset.

    A turn is a run of tokens that the policy wrote, and its advantage goes to those. `turns` are
    functions by a column's name too, which are called as those of `Turns` are.
    """

    rewards_optional = True
    _honours: ClassVar = {
        "multi_objective_aggregation": USUAL_AGGREGATION,
        "scale_rewards": ("group", "none"),
    }

    def __init__(
        self,
        pipeline: Any,
        *,
        columns: Mapping[str, Callable[..., Any]] | None = None,
        turns: Mapping[str, Callable[..., Any]] | None = None,
        teacher: Any = None,
        reference: Rlpr | None = None,
    ) -> None:
        self._pipeline, self._functions = Pipeline(pipeline), dict(columns or {})
        if self._pipeline._end.kind == "turns" and self._pipeline._end.estimated:
            self._pipeline = Pipeline(self._pipeline, advantage.OntoTokens())
        self._reads: set[str] = self._pipeline._own_columns()
        self._reads |= {"turn_rewards"} if self._pipeline._first == "turns" else set()
        self._of_turns = dict(turns or {})
        self._check_turns()
        self._reads_logprobs = "logprobs" in self._reads or teacher is not None
        self._by_token = self._pipeline._end.kind == "tokens"
        self._tells_tokens_apart = self._by_token and not any(
            isinstance(stage, advantage.Broadcast) for stage in leaves(self._pipeline)
        )
        if teacher is not None and not self._reads & _TAUGHT:
            raise TypeError("the pipeline reads nothing of the teacher")
        if reference is not None and not self._reads & _REFERENCE:
            raise TypeError("the pipeline reads nothing of the reference")
        if reference is not None and reference._sets_its_own_stages():
            raise TypeError(
                "as a reference, Rlpr only scores; put its format_weight, repetition_penalty and "
                "schedule into the pipeline's stages"
            )
        self._teacher = teacher if isinstance(teacher, Teacher | None) else Teacher(teacher)
        self._reference = reference or (
            Rlpr() if self._reads & _REFERENCE - self._functions.keys() else None
        )

    def _check_turns(self) -> None:
        for name, function in self._of_turns.items():
            if name not in self._reads & BY_TURN - _BOUNDS or name in self._functions:
                raise TypeError(
                    f"{name} is in `turns`, so it must be a score by turn that the pipeline reads, "
                    "and not in `columns`"
                )
            if not callable(function) or (isinstance(function, Judge) and function._pairs):
                raise TypeError(f"{name} must be a function that scores each turn by itself")
        if self._of_turns and _BOUNDS & self._functions.keys():
            raise TypeError("`turns` are scored as the mask bounds them, so give no other bounds")

    def _start(self, trainer: Any) -> None:
        """A reward function that is a column too would count twice, or else be dropped."""
        for stage in leaves(self._pipeline):
            scales = "standardizes" in stage._effects() or isinstance(stage, _SCALING)
            if scales and trainer.scale_rewards == "none":
                raise ValueError(
                    f"scale_rewards is 'none', but {stage} scales them; use advantage.DrGrpo()"
                )
            is_summed = trainer._summed and "reward" not in self._functions
            if isinstance(stage, calibrate.VerifierVeto) and is_summed:
                check_veto(trainer, stage.passing_reward)
        if "ref_policy_logprobs" in self._reads - self._functions.keys() and trainer.beta == 0:
            raise ValueError(
                "the pipeline reads ref_policy_logprobs, which TRL has only if beta is above 0"
            )
        functions = dict(zip(trainer.reward_func_names, trainer.reward_funcs, strict=True))
        for name in functions.keys() & self._functions.keys():
            if functions[name] != self._functions[name]:
                raise ValueError(
                    f"{name} is the name of a reward function, and of another function in "
                    "`columns`; rename one"
                )
        for name in functions.keys() & self._reads & BY_TURN - self._of_turns.keys():
            raise ValueError(
                f"the reward function {name} scores whole episodes, but the pipeline reads a "
                "column of that name by turn; rename it, or give it in `turns`"
            )
        for name in trainer._summed:
            if (
                name in self._reads - _NOT_FROM_FUNCTIONS - BY_TURN
                or functions[name] in self._functions.values()
            ):
                raise ValueError(
                    f"the reward function {name} is a column of the pipeline, and would count a "
                    "second time in `reward`; give it a weight of 0 in reward_weights"
                )

    def _rehearse(self, step: Step) -> None:
        trainer = step.trainer
        offered = {*step.examples[0], *trainer.reward_func_names, *self._functions}
        offered |= {*_NOT_FROM_FUNCTIONS, *_BOUNDS, *self._of_turns}
        if self._teacher is not None:
            offered |= _TAUGHT
            rates = "teacher_pass_rate" if "teacher_pass_rate" in self._reads else None
            self._teacher._rehearse(step, rates)
        if self._reference is not None:
            offered |= _REFERENCE | {"format_ok"}
            self._reference._rehearse(step)
        offered = (offered & self._reads | set(self._functions)) - {"reward"}
        if trainer._summed or "reward" in self._functions:
            offered.add("reward")
        if trainer.rollout_func is None:  # which may add any column
            rehearsed(self._pipeline, offered, step.group_size)
        for name, function in (self._functions | self._of_turns).items():
            step._expect_to_ask(function, *TURN_ARGUMENTS * (name in self._of_turns))

    def observe(self, step: Step) -> dict[str, Any]:
        of_training = (
            self._teacher is not None
            or self._reads
            & set(step.trainer.train_dataset.column_names or ()) - step.examples[0].keys()
        )
        if not step.training and of_training and step._rewards:
            return {}
        offered: dict[str, Any] = {
            name: step.column(name) for name in self._reads & step.examples[0].keys()
        } | dict(step._rewards)
        offered |= {
            "length": step.mask.sum(1),
            "ref_policy_logprobs": step._stock.get("ref_per_token_logps"),
        }
        if self._teacher is not None:
            offered |= self._teacher._columns(
                step, "teacher_pass_rate" if "teacher_pass_rate" in self._reads else None
            )
        elif "logprobs" in self._reads:
            offered["logprobs"] = step._logprobs(step.trainer.temperature)
        given: dict[str, Any] = {
            "groups": step.group_size,
            "mask": step.mask,
            "reward": step.reward if step.trainer._summed else None,
        }
        if self._reference is not None:
            offered |= self._reference.observe(step)
            given["reference_mask"] = offered.get("reference_mask")
        given = {name: values for name, values in offered.items() if name in self._reads} | given
        for name, function in self._functions.items():
            given[name] = step.ask(function)
            if all(isinstance(value, int | float | None) for value in given[name]):
                step._log(f"columns/{name}", [value for value in given[name] if value is not None])
        return given | self._turn_columns(step, given)

    def _turn_columns(self, step: Step, given: dict[str, Any]) -> dict[str, Any]:
        """With the bounds that the mask shows, unless the user gives others."""
        if not self._of_turns and (_BOUNDS & given.keys() or not _BOUNDS & self._reads):
            return {}
        bounds = advantage.turn_bounds(step.mask)
        begins = bounds["turn_begin"]
        step._log("turns", [len(row) for row in begins if row])
        listed = given.keys() & BY_TURN - self._of_turns.keys()
        columns = {name: for_each_turn(given[name], begins) for name in listed}
        return (
            columns | bounds | (turn_scores(step, self._of_turns, bounds) if self._of_turns else {})
        )

    def advantages(self, step: Step, **observed: Any) -> Result:
        return self._pipeline(**observed) if observed else Grpo().advantages(step)

    def state_dict(self) -> dict[str, Any]:
        state = {} if self._reference is None else self._reference.state_dict()
        if self._teacher is not None:
            state |= self._teacher._pass_rates.state_dict()
        stages = [stage.state_dict() for stage in learners(self._pipeline)]
        return state | ({"stages": stages} if stages else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._reference is not None:
            self._reference.load_state_dict(state)
        if self._teacher is not None:
            self._teacher._pass_rates.load_state_dict(state)
        if "stages" in state:
            for stage, saved in zip(learners(self._pipeline), state["stages"], strict=True):
                stage.load_state_dict(saved)


class Turns(Composed):
    """Credit for each turn of an agent, from a function for its `reward` or for its `progress`.

    These and `safe` are called like reward functions, but each rollout that they get is one turn.
    Its prompt is all that came before, and its completion is the turn with what answered it. They
    also get `turn_text`, `turn_index` and `turn_count`. Reward functions give the outcome.
    """

    _mixes = True

    def __init__(
        self,
        reward: Callable[..., Any] | None = None,
        *,
        progress: Callable[..., Any] | None = None,
        safe: Callable[..., Any] | None = None,
        gate_losses: bool = False,
    ) -> None:
        if (reward is None) == (progress is None):
            raise TypeError("give a function for either each turn's `reward` or its `progress`")
        if gate_losses and safe is None:
            raise TypeError("gate_losses needs a function for `safe`")
        estimator = advantage.TurnReturns if progress is None else advantage.Turns
        functions = {"turn_rewards": reward, "progress": progress, "safe": safe}
        given = {name: function for name, function in functions.items() if function is not None}
        super().__init__(estimator(gate_losses=gate_losses), turns=given)

    def advantages(self, step: Step, **observed: Any) -> Result:
        result = super().advantages(step, **observed)
        if result.turn_rewards is not None:  # for the log
            totals = [
                row.sum() if len(row) else row.sum() * torch.nan for row in result.turn_rewards
            ]
            earned = torch.stack(totals).masked_fill(result.missing, torch.nan)
            result.reward = earned + (step.reward if step.trainer._summed else 0)
        return result
