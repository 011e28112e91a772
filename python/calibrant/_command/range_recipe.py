"""Range-GRPO from given bounds, from a scorer's predictions, or from a judge's states."""

import math
from typing import Any

import numpy as np

from .. import Result, advantage, calibrate, fit, recipes
from .job import Answer, Job, Recipe, Setting, settings_of
from .rollouts import Rollouts
from .state_file import Saved, saved_state

_SCALE = ("lowest", "highest", "normalizer")
_OF_STATES = ("scorer", "ratio", "penalty", "seed")


def _with_states(rollouts: Rollouts, unless: str = "") -> tuple[Any, Rollouts]:
    rollouts.require("state", unless)
    rows = np.flatnonzero(rollouts.given("state"))
    return rows, rollouts.select(rows)


def _uses_states(rollouts: Rollouts, calibration: Rollouts) -> bool:
    if not calibration.has("state") and not calibration.has("prediction"):
        raise ValueError("the --calibration lines need a prediction or a state, and have neither")
    for each in (calibration, rollouts):
        if each.has("state") != each.has("prediction"):
            return each.has("state")
    raise ValueError(
        "the --calibration lines have both a prediction and a state; keep the one to be used"
    )


def _fit_anew(job: Job, saved: Saved | None) -> Any:
    lines = job.read(job.paths["--calibration"])
    kind = fit.RangeJudge if _uses_states(job.rollouts, lines) else fit.CalibrationSet
    if saved:  # a new fit replaces a saved one, but never a file that holds something else
        saved.load_into(kind.__new__(kind))
    if kind is fit.RangeJudge:
        _, lines = _with_states(lines)
        with lines.located():
            settings = job.take(*_SCALE, *_OF_STATES)
            return fit.RangeJudge(lines.groups(), lines.states(), lines.rewards(), **settings)
    with lines.located():
        predictions = lines.required_numbers("prediction")
        made = fit.CalibrationSet(predictions, lines.rewards(), **job.take(*_SCALE))
        made.reweigh(lines.numbers("weight", 1))
    return made


def _saved_fit(job: Job, saved: Saved) -> Any:
    """A saved fit cannot follow a new setting, so one that is given must be the fit's own."""
    kind = fit.CalibrationSet if saved.is_a("calibration_set") else fit.RangeJudge
    made = saved.load_into(kind.__new__(kind))
    values = saved.members("2dq" + "8x2q8xd8xQ" * (kind is fit.RangeJudge))
    for name, value in zip((*_SCALE, *_OF_STATES), values, strict=False):
        setting = job.settings[name]
        own = setting.choices[value] if setting.choices else value
        if job.given.get(name, own) != own:
            raise ValueError(
                f"--set {name}: {saved.path} was fitted with {name}={own}; give --calibration to "
                "fit anew"
            )
    return made


def _from_predictions(job: Job) -> tuple[Any, Any]:
    if "--target" in job.paths:
        raise ValueError(
            "--target is for lines with a state; with predictions, give each line its weight"
        )
    job.refuse_changed(*_OF_STATES, where="where predictions are calibrated")
    predictions = job.rollouts.required_numbers("prediction", unless="reward")
    weights = job.rollouts.numbers("weight", 1)
    weights[np.isnan(predictions) & np.isnan(weights)] = 1
    return predictions, weights


def _from_states(job: Job, judge: fit.RangeJudge) -> tuple[Any, Any]:
    rollouts = job.rollouts
    cause = "is not read where states are scored, since their weights are estimated"
    rollouts.refuse(rollouts.given("weight") & rollouts.given("state"), "weight", cause)
    rows, judged = _with_states(rollouts, unless="reward")
    target = judged
    if "--target" in job.paths:
        _, target = _with_states(job.read(job.paths["--target"]))
        if not target:
            raise ValueError(f"--target {job.paths['--target']}: every state is null")
    elif judged:
        job.notes.append("without --target, the density ratio comes from the file's own states")
    if target:
        with target.located(**{"target state": "state"}):
            judge.refresh(target.states())
    predictions, weights = np.full(len(rollouts), math.nan), np.ones(len(rollouts))
    if judged:
        with judged.located():
            states = judged.states()
            predictions[rows], weights[rows] = judge.predictions(states), judge.weights(states)
    return predictions, weights


def _from_bounds(job: Job) -> Result:
    rollouts = job.rollouts
    if "--state" in job.paths:
        raise ValueError(
            f"--state {job.paths['--state']} does not exist yet; give --calibration to fit it"
        )
    if "--target" in job.paths:
        raise ValueError("--target needs --calibration")
    bounded, judged = map(rollouts.has, ("lower", "upper")), ("prediction", "state")
    if not any(bounded) and any(map(rollouts.has, judged)):
        raise ValueError(
            "lines with a prediction or a state need --calibration, or a --state that was fitted"
        )
    unused = ("alpha", "normalizer", "cap_quantile", *_OF_STATES)
    job.refuse_changed(*unused, where="where the bounds are given")
    return advantage.pairwise(
        rollouts.required_numbers("lower", unless="reward"),
        rollouts.required_numbers("upper", unless="reward"),
        label=rollouts.numbers("reward"),
        **job.grouping(paired=True),
        **job.take("reference_width", "lowest", "highest"),
    )


def _level(job: Job, saved: Saved | None) -> calibrate.AdaptiveLevel | None:
    """A saved level goes on until `adapt` is 0, and starts afresh at another alpha or rate."""
    earlier = saved.load_into(calibrate.AdaptiveLevel()) if saved else None
    target, rate = saved.members("2d") if saved else (None, 0)
    wanted = job["alpha"], job.given.get("adapt", rate)
    if wanted[1] == 0:
        return None
    if "--state" not in job.paths:
        raise ValueError("--set adapt needs --state, to carry the level")
    if wanted == (target, rate):
        return earlier
    return calibrate.AdaptiveLevel(wanted[0], rate=wanted[1])


def _calibrated(job: Job, fitted: Any, level: calibrate.AdaptiveLevel | None) -> Answer:
    by_state = isinstance(fitted, fit.RangeJudge)
    predictions, weights = _from_states(job, fitted) if by_state else _from_predictions(job)
    alpha = level.alpha if level else job["alpha"]
    # The calibrator knows the predictions only as the reward that it was handed.
    with job.rollouts.located(**{"the reward": "state" if by_state else "prediction"}):
        result = recipes.range_grpo(
            predictions,
            calibration=fitted.calibration if by_state else fitted,
            weight=weights,
            label=job.rollouts.numbers("reward"),
            alpha=alpha,
            **job.grouping(paired=True),
            **job.take("cap_quantile", "reference_width"),
        )
    state, stats = fitted.state_dict()["state"], result.diagnostics
    if level:
        level.record(result)
        state += level.state_dict()["state"]
        job.notes.append(
            f"alpha was {alpha:g} and is now {level.alpha:g}; the labels' coverage so far is "
            f"{level.coverage:g}"
        )
    elif stats["infinite_cutoffs"] > 0:
        job.notes.append(
            f"some intervals are the whole range: at these weights, alpha={alpha:g} needs "
            f"{stats['calibration_needed']:g} calibration rollouts, and there are "
            f"{stats['calibration_size']:g}"
        )
    return Answer(result, state=state)


def _range(job: Job) -> Answer:
    job.refuse_labels()
    whole = saved_state(job.paths.get("--state"))
    saved, saved_level = whole.split() if whole else (None, None)
    level = _level(job, saved_level)
    if "--calibration" in job.paths:
        answer = _calibrated(job, _fit_anew(job, saved), level)
    elif saved:
        answer = _calibrated(job, _saved_fit(job, saved), level)
    else:
        answer = Answer(_from_bounds(job))
    stats = answer.result.diagnostics
    unlabelled, labelled = stats["unlabelled_advantage"], stats["labelled_advantage"]
    if unlabelled < 0.1 * labelled:
        job.notes.append(
            "the intervals are too wide to teach much: unlabelled rollouts get advantages "
            f"{unlabelled / labelled:.1%} the size of labelled ones"
        )
    return answer


RANGE = Recipe(
    _range,
    "Range-GRPO, on bounds, or on predictions or states with --calibration",
    ("lower", "upper", "prediction", "weight", "state", "reward"),
    settings_of(
        recipes.range_grpo,
        alpha="the share of rewards that may lie outside their intervals",
        reference_width="the summed width at which a pair counts half",
        cap_quantile="caps the weights at this quantile; 0 for no cap",
    )
    | {"adapt": Setting(0.0, "how far each label corrects alpha, with --state; try 0.02")}
    | settings_of(
        fit.RangeJudge,
        lowest="the least possible reward",
        highest="the greatest possible reward",
        normalizer="binomial narrows intervals near the range's ends",
        scorer="the regression that scores states",
        ratio="how the density ratio is estimated",
        penalty="of both regressions",
        seed="of the split by group",
    ),
    writes=("lower", "upper", "advantage"),
    flags=("--calibration", "--target", "--state"),
)
