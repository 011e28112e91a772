"""Pipelines of every source, calibrator and estimator, against plain loops."""

from math import ceil, isnan, nan, sqrt

import numpy as np
import pytest

from calibrant import advantage, calibrate, fit, pipeline, reward

# Every mix gets the one batch.
pytestmark = pytest.mark.filterwarnings("ignore:(unused_columns|clamped_rewards)")

ROWS, TOKENS, SIZE = 12, 5, 4
_rng = np.random.default_rng(5)


def draw(low, high, *shape):
    return _rng.uniform(low, high, shape).astype(np.float32).astype(float)


MASK = np.array(
    [[t <= i % TOKENS and (i, t) != (4, 1) for t in range(TOKENS)] for i in range(ROWS)]
)
BATCH = {
    "reward": np.array([1, 0, 0, 1, 1, 1, 1, 1, 0, 1, nan, 0]),
    "teacher_pass_rate": draw(0.3, 1, ROWS),
    "logprobs": draw(-2, -1, ROWS, TOKENS),
    "teacher_logprobs": draw(-1.25, -0.75, ROWS, TOKENS),
    "reference_logprobs": draw(-1, 0, ROWS, 2),
    "baseline_logprobs": draw(-3, -1, ROWS, 2),
    "lower": draw(0, 0.5, ROWS),
    "upper": draw(0.5, 1, ROWS),
}
BATCH["lower"][2] = BATCH["upper"][2] = BATCH["teacher_logprobs"][3, 1] = nan
HELD_OUT = draw(0.2, 0.4, 19), draw(0.5, 0.7, 19), draw(0, 1, 19)


def peers(i, values):
    return [j for j in range(i // SIZE * SIZE, i // SIZE * SIZE + SIZE) if not isnan(values[j])]


def source_of(name):
    """Each rollout's bounds, and the token rewards if there are any."""
    if name == "teacher":
        tokens = np.where(MASK, BATCH["teacher_logprobs"] - BATCH["logprobs"], nan)
        return np.nanmean(tokens, 1), np.nanmean(tokens, 1), tokens
    if name == "reference":
        gain = (np.exp(BATCH["reference_logprobs"]) - np.exp(BATCH["baseline_logprobs"])).mean(1)
        return gain, gain, None
    return BATCH["lower"], BATCH["upper"], None


def trust_in(signal):
    truth, trust = BATCH["reward"], []
    for i in range(ROWS):
        group = peers(i, signal)
        signs = [
            np.sign(signal[a] - signal[b]) for a in group for b in group if truth[a] > truth[b]
        ]
        trust.append(BATCH["teacher_pass_rate"][i] * (max(np.mean(signs), 0) if signs else 1))
    return np.array(trust)


def expected(source, calibrator, estimator):
    lower, upper, tokens = source_of(source)
    if calibrator == "product":
        t = trust_in((lower + upper) / 2)
        lower, upper = t * lower, t * upper + (1 - t) * (source == "judge")
        tokens = None if tokens is None else tokens * t[:, None]
    if calibrator == "conformal":
        low, high, truth = HELD_OUT
        cutoff = sorted(np.maximum(low - truth, truth - high))[ceil(0.8 * 20) - 1]
        lower, upper = (
            (lower.clip(0, 1) - cutoff).clip(0, 1),
            (upper.clip(0, 1) + cutoff).clip(0, 1),
        )
        tokens = None
    middle, width = (lower + upper) / 2, upper - lower
    result = np.zeros((ROWS, TOKENS) if estimator == "returns" else ROWS)
    for i in (i for i in range(ROWS) if not isnan(middle[i])):
        group = peers(i, middle)
        if estimator == "grpo" and calibrator == "product":
            result[i] = middle[i] - middle[group].mean()
        elif estimator == "grpo":
            result[i] = (middle[i] - middle[group].mean()) / (
                sqrt(middle[group].var(ddof=1)) + 1e-6
            )
        elif estimator == "pairwise":
            result[i] = np.mean(
                [(middle[i] - middle[j]) / (1 + (width[i] + width[j]) / 0.2) for j in group]
            )
        elif tokens is None or not np.isnan(tokens[i, MASK[i]]).any():
            later = middle[i] / 0.9 if tokens is None else 0
            for t in np.flatnonzero(MASK[i])[::-1]:
                result[i, t] = later = (0 if tokens is None else tokens[i, t]) + 0.9 * later
    return result


def stages_for(source, calibrator, estimator):
    stages = [
        {
            "teacher": reward.TeacherLogprob,
            "reference": reward.ReferenceProbability,
            "judge": reward.JudgeInterval,
        }[source]()
    ]
    if calibrator == "product":
        stages.append(
            calibrate.ReliabilityProduct(calibrate.Expertise(), calibrate.Discrimination())
        )
    if source == "teacher" and (calibrator == "conformal" or estimator != "returns"):
        stages.append(calibrate.TokenMean())
    if calibrator == "conformal":
        stages.append(calibrate.Conformal(fit.CalibrationSet.from_intervals(*HELD_OUT), alpha=0.2))
    if (source == "judge" or calibrator == "conformal") and estimator != "pairwise":
        stages.append(calibrate.Midpoint())
    last = {
        # GRPO would undo the trust.
        "grpo": advantage.DrGrpo() if calibrator == "product" else advantage.Grpo(),
        "pairwise": advantage.Pairwise(),
        "returns": advantage.DiscountedReturn(gamma=0.9),
    }
    return pipeline(*stages, last[estimator])


@pytest.mark.parametrize("estimator", ["grpo", "pairwise", "returns"])
@pytest.mark.parametrize("calibrator", ["none", "product", "conformal"])
@pytest.mark.parametrize("source", ["teacher", "reference", "judge"])
def test_mix(source, calibrator, estimator, array):
    stages, wanted = (
        stages_for(source, calibrator, estimator),
        expected(source, calibrator, estimator),
    )
    given = {name: BATCH[name] for name in BATCH if name != "reward" or calibrator == "product"}
    padded = {name: array(values, "float64") for name, values in given.items()}
    array.check(stages(groups=SIZE, mask=array(MASK, "bool"), **padded).advantages, wanted, 1e-11)

    packed = {
        name: array(values[MASK] if values.shape == MASK.shape else values)
        for name, values in given.items()
    }
    offsets = [0, *MASK.sum(1).cumsum()]
    got = stages(groups=list("aaaabbbbcccc"), offsets=offsets, **packed).advantages
    assert got.dtype == packed["logprobs"].dtype
    array.check(got, wanted[MASK] if estimator == "returns" else wanted, 2e-5)
