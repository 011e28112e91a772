"""The methods that a CalibrantTrainer can train with."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from trl.trainer.utils import nanstd

from .. import advantage, calibrate, recipes, reward
from .._engine.ranks import gathered_items
from .._engine.result import Result, chained
from ..fit import RangeJudge
from ..servers import Judge
from ._step import Step, of_all_ranks
from ._teacher import Teacher

USUAL_AGGREGATION = ("sum_then_normalize",)
#: What TRL adds to a std.
_EPSILON = 1e-4


class Method:
    """Derive from this for a method of your own. With several ranks, it runs within `across`."""

    #: Whether it can do without reward functions. If not, the trainer gives the advantage 0 to
    #: each rollout whose reward is missing.
    rewards_optional = False
    #: The values that it can honour, for those of the trainer's settings where some it cannot.
    _honours: ClassVar[Mapping[str, Sequence[Any]]] = {
        "multi_objective_aggregation": USUAL_AGGREGATION
    }
    _reads_logprobs = True
    #: Whether its advantages are known to be by token.
    _by_token = False
    #: Whether they are known to differ within a rollout, too.
    _tells_tokens_apart = False
    #: Whether it draws labels at random, so that its judge can be audited.
    _draws_labels = False
    #: Whether its own `reward` replaces the reward functions' sum, and says which are missing.
    _mixes = False
    #: Those of retired methods, from whose checkpoints it goes on.
    _former_names: Collection[str] = ()
    #: The names by which it looks for reward functions.
    _reads: Collection[str] = ()

    def _start(self, trainer: Any) -> None:
        """Refuses, when the trainer is made, what would fail later."""

    def _rehearse(self, step: Step) -> None:
        """Does the same just before the first generation, of which the step has the examples."""

    def observe(self, step: Step) -> dict[str, Any]:
        """Runs models and judges, and returns further arguments for `advantages`."""
        return {}

    def advantages(self, step: Step, **observed: Any) -> Result:
        """One advantage a rollout or a token."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must hold: bytes, tensors and plain values."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes what `state_dict` gave: from a checkpoint, or from before a step that failed."""


class OwnRewards(Method):
    """A method whose estimator cannot be scaled by the batch's rewards."""

    _honours: ClassVar = {
        "multi_objective_aggregation": USUAL_AGGREGATION,
        "scale_rewards": ("group", "none"),
    }
    _reads_logprobs = False


def scales_by_group(trainer: Any) -> bool:
    """Whether a group's advantages depend on no other group."""
    return (
        trainer.scale_rewards != "batch"
        and trainer.multi_objective_aggregation in USUAL_AGGREGATION
    )


def stock_estimator(step: Step) -> Result:
    """For the trainer's `scale_rewards` and `multi_objective_aggregation`.

    "batch" is not `advantage.batch_scaled`: it divides by the sample std of the raw rewards, where
    that takes the population std of the centred ones.
    """
    trainer, missing = step.trainer, step.reward.isnan()
    if trainer.multi_objective_aggregation not in USUAL_AGGREGATION:
        # A function that does not apply to a group is flat there, and so adds nothing.
        parts = torch.stack(list(step._rewards.values()), 1)
        parts = parts.where(~parts.isnan(), 0).masked_fill(missing[:, None], torch.nan)
        weights = trainer.reward_weights.tolist()
        result = advantage.decoupled(parts, step.group_size, weights=weights, epsilon=_EPSILON)
        spread = result.advantages.masked_fill(missing, torch.nan)
    elif trainer.scale_rewards == "group":
        return advantage.grpo(step.reward, step.group_size, epsilon=_EPSILON)
    else:
        result, spread = advantage.dr_grpo(step.reward, step.group_size), step.reward
    if not scales_by_group(trainer):
        result.advantages = result.advantages / (
            nanstd(of_all_ranks(spread)).nan_to_num() + _EPSILON
        )
    return result


def check_veto(trainer: Any, passing_reward: float | None) -> None:
    """In a sum, even a reward of 1 may be no pass. A lone function's are checked as they come."""
    functions = zip(trainer.reward_funcs, trainer.reward_weights.tolist(), strict=True)
    is_plain = [
        weight == 1 and not isinstance(function, torch.nn.Module | Judge)
        for function, weight in functions
        if weight != 0
    ]
    if passing_reward is None and is_plain != [True]:
        raise ValueError(
            "the reward is a weighted sum or a model's score, so the veto needs `passing_reward` "
            "to tell which rollouts have passed"
        )


class Grpo(Method):
    """The stock trainer's advantages, except that a rollout whose reward failed is left out."""

    _honours: ClassVar = {}
    _reads_logprobs = False

    def advantages(self, step: Step, **observed: Any) -> Result:
        return stock_estimator(step)


@dataclass
class Taught(Method):
    """A method that adds a teacher to the trainer's GRPO. Evaluation leaves the teacher out."""

    #: A `Teacher`, a model, a model's name or a `servers.Server`.
    teacher: Any
    _honours: ClassVar = {}
    _by_token = _tells_tokens_apart = True

    def __post_init__(self) -> None:
        self._teacher = self.teacher if isinstance(self.teacher, Teacher) else Teacher(self.teacher)
        self._check()

    def _check(self) -> None:
        """Makes the stages that check its settings, as its recipe will."""

    def _rates(self) -> str | None:
        """The dataset's column with the teacher's pass rates, if it needs them."""
        return None

    def _taught(self, step: Step, **scores: Any) -> Result:
        raise NotImplementedError

    def _rehearse(self, step: Step) -> None:
        self._teacher._rehearse(step, self._rates())

    def observe(self, step: Step) -> dict[str, Any]:
        return self._teacher._columns(step, self._rates()) if step.training else {}

    def advantages(self, step: Step, **observed: Any) -> Result:
        return self._taught(step, **observed) if observed else stock_estimator(step)


@dataclass
class Veto(Taught):
    """`recipes.veto` on the trainer's GRPO. The teacher is a `Teacher`, or a model for one."""

    #: The weight of the teacher's term.
    beta: float = 1 / 3
    #: The least sum of the reward functions that passes. Only one function of 0 and 1 needs none.
    passing_reward: float | None = None
    #: The largest size of a token's reward.
    clip: float = 5.0
    _honours: ClassVar = dict(OwnRewards._honours)

    def _check(self) -> None:
        nothing = dict.fromkeys(["logprobs", "teacher_logprobs"], [[0.0]] * 2)
        self._recipe([0, 1], 2, **nothing)

    def _start(self, trainer: Any) -> None:
        check_veto(trainer, self.passing_reward)

    def _recipe(self, *leading: Any, **named: Any) -> Result:
        return recipes.veto(
            *leading,
            beta=self.beta,
            passing_reward=self.passing_reward,
            clip=self.clip,
            epsilon=_EPSILON,
            **named,
        )

    def _taught(self, step: Step, **scores: Any) -> Result:
        del scores["teacher_entropy"]
        scales = step.trainer.scale_rewards != "none"
        return self._recipe(
            step.reward, step.group_size, mask=step.mask, divide_by_std=scales, **scores
        )


@dataclass
class Rlsd(Taught):
    """RLSD on the trainer's GRPO. The teacher is a `Teacher`, or a model for one."""

    #: The share of the advantage that the teacher reweights.
    lam: float = advantage.Reweighted.lam
    #: How far the teacher's weight may lie from 1.
    clip: float = advantage.Reweighted.clip
    #: If it is set, `lam` falls to 0 in a line over so many steps, and the teacher then rests.
    decay_steps: int | None = None

    def _check(self) -> None:
        advantage.Reweighted(lam=self.lam, clip=self.clip)
        if self.decay_steps is not None and not self.decay_steps > 0:
            raise ValueError(f"decay_steps is {self.decay_steps}; expected None, or 1 or more")

    def _lam(self, step: Step) -> float:
        passed = step.trainer.state.global_step / self.decay_steps if self.decay_steps else 0
        return self.lam * max(1 - passed, 0)

    def observe(self, step: Step) -> dict[str, Any]:
        return super().observe(step) if self._lam(step) > 0 else {}

    def _taught(self, step: Step, **scores: Any) -> Result:
        base, lam = stock_estimator(step), self._lam(step)
        step._log("lam", [lam])
        del scores["teacher_entropy"]
        shared = advantage.reweighted(
            base.advantages, mask=step.mask, lam=lam, clip=self.clip, **scores
        )
        return chained(base, shared)


@dataclass
class Trac(Taught):
    """TRAC on the trainer's GRPO. The teacher is a `Teacher`, or a model for one.

    A pass rate that the dataset lacks is estimated.
    """

    #: The weight of the teacher's term.
    beta: float = 0.1
    #: The largest size of a token's reward.
    clip: float = 5.0
    #: The dataset's column with the teacher's pass rate on each prompt.
    pass_rate_column: str = "teacher_pass_rate"

    def _check(self) -> None:
        reward.TeacherLogprob(clip=self.clip)
        advantage.Reshaped(advantage.Grpo(), beta=self.beta)

    def _rates(self) -> str:
        return self.pass_rate_column

    def _taught(self, step: Step, **scores: Any) -> Result:
        base = None if scales_by_group(step.trainer) else stock_estimator(step).advantages
        return recipes.trac(
            step.reward,
            step.group_size,
            mask=step.mask,
            base_advantages=base,
            divide_by_std=step.trainer.scale_rewards != "none",
            beta=self.beta,
            clip=self.clip,
            **scores,
        )

    def state_dict(self) -> dict[str, Any]:
        return self._teacher._pass_rates.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._teacher._pass_rates.load_state_dict(state)


@dataclass
class RangeGrpo(OwnRewards):
    """`judge` gives each rollout a state, or None. Reward functions give any labels.

    The density ratio comes from the latest `window` states of earlier generations, so never from
    the rollouts that an update trains on. With `adapt`, each label corrects `alpha` by that rate,
    which is then logged.
    """

    judge: Callable[..., Any]
    #: The scorer and the calibration set, fitted on labelled prompts.
    fitted: RangeJudge
    alpha: float = 0.1
    #: Caps the density ratios at this quantile, at a cost in coverage. The paper's is 0.95.
    cap_quantile: float = 0.0
    #: A pair whose widths add up to this counts half.
    reference_width: float = 0.2
    window: int = 1024
    adapt: float = 0.0
    rewards_optional = True

    def __post_init__(self) -> None:
        if self.window < 1:
            raise ValueError(f"window is {self.window}; expected 1 or more")
        self._recent: list[list[float]] = []
        self._level = calibrate.AdaptiveLevel(self.alpha, rate=self.adapt) if self.adapt else None

    def _start(self, trainer: Any) -> None:
        """A trial on no rewards refuses bad settings, and a calibration set too small for alpha."""
        self._ranged(prediction=np.full(2, np.nan), groups=2, alpha=self.alpha)

    def _rehearse(self, step: Step) -> None:
        step._expect_to_ask(self.judge)

    def _ranged(self, **given: Any) -> Result:
        return recipes.range_grpo(
            calibration=self.fitted.calibration,
            cap_quantile=self.cap_quantile,
            reference_width=self.reference_width,
            **given,
        )

    def observe(self, step: Step) -> dict[str, Any]:
        answers = step.ask(self.judge)
        rows = [row for row, state in enumerate(answers) if state is not None]
        states = [list(map(float, answers[row])) for row in rows]
        if self._recent:
            self.fitted.refresh(self._recent)
        prediction, weight = np.full(len(answers), np.nan), np.ones(len(answers))
        prediction[rows], weight[rows] = (
            self.fitted.predictions(states),
            self.fitted.weights(states),
        )
        return {"prediction": prediction, "weight": weight, "states": states}

    def advantages(self, step: Step, **observed: Any) -> Result:
        states = observed.pop("states")
        alpha = self.alpha if self._level is None else self._level.alpha
        step._audited.update(judge=observed["prediction"], label=step.reward)
        result = self._ranged(groups=step.group_size, label=step.reward, alpha=alpha, **observed)
        if self._level is not None and step.training:
            self._level.record(result)
            step._log("alpha", [alpha])
        if step.training:
            self._recent = (self._recent + gathered_items(states))[-self.window :]
        return result

    def state_dict(self) -> dict[str, Any]:
        level = {} if self._level is None else {"level": self._level.state_dict()}
        return {"fitted": self.fitted.state_dict(), "recent": self._recent, **level}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.fitted.load_state_dict(state["fitted"])
        self._recent = state["recent"]
        if self._level is not None and "level" in state:
            self._level.load_state_dict(state["level"])
