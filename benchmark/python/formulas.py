"""Every shipped recipe and loss, beside the same formula in PyTorch, for torch.compile to take.

The formulas check nothing, report nothing, and know that a group is eight adjacent rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from calibrant import advantage, calibrate, fit, objective, pipeline, recipes, reward

GROUP = 8
Job = Callable[[], Tensor]


@dataclass
class Pair:
    ours: Job
    formula: Callable[..., Tensor]
    columns: tuple[Tensor, ...]
    #: Of a loss, the column whose gradient is the result.
    learned: Tensor | None = None

    def jobs(self) -> dict[str, Job]:
        theirs: Job = partial(torch.compile(self.formula, dynamic=False), *self.columns)
        both = {"calibrant": self.ours, "torch.compile": theirs}
        return {name: partial(self._result, job) for name, job in both.items()}

    def _result(self, job: Job) -> Tensor:
        return job() if self.learned is None else torch.autograd.grad(job(), self.learned)[0]


class Batch:
    """With so little padding that none is skipped."""

    def __init__(self, rows: int, tokens: int) -> None:
        self.mask = torch.arange(tokens) < torch.randint(tokens - 63, tokens + 1, (rows, 1))
        self.logprobs = -4 * torch.rand(rows, tokens) - 1
        self.other = self.logprobs + 0.5 * torch.rand(rows, tokens) - 0.25
        self.entropy = 4 * torch.rand(rows, tokens) * self.mask
        self.reward, self.gain = torch.rand(rows).round(), torch.randn(rows)
        self.judge = torch.rand(rows)
        self.rate = torch.rand(rows // GROUP).repeat_interleave(GROUP)


def centred(values: Tensor) -> Tensor:
    groups = values.view(-1, GROUP)
    return (groups - groups.mean(1, keepdim=True)).view(-1)


def grpo(values: Tensor) -> Tensor:
    return centred(values) / (values.view(-1, GROUP).std(1).repeat_interleave(GROUP) + 1e-6)


def token_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum()


def row_means(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)


def whitened(values: Tensor, mask: Tensor) -> Tensor:
    spread = values - token_mean(values, mask)
    return spread * ((spread.square() * mask).sum() / (mask.sum() - 1) + 1e-8).rsqrt() * mask


def teacher_and_trust(
    mask: Tensor, own: Tensor, teacher: Tensor, entropy: Tensor, verdict: Tensor, rate: Tensor
) -> tuple[Tensor, Tensor]:
    gain = (teacher - own).clamp(-5, 5)
    means, verdicts = row_means(gain, mask).view(-1, GROUP), verdict.view(-1, GROUP)
    better = verdicts[:, :, None] > verdicts[:, None]
    agreed = ((means[:, :, None] - means[:, None]).sign() * better).sum((1, 2))
    pairs = better.sum((1, 2))
    ranks = torch.where(pairs > 0, (agreed / pairs).clamp(min=0), 1).repeat_interleave(GROUP)
    return gain, (rate * ranks)[:, None] * (-entropy).exp()


def trac(mask: Tensor, *columns: Tensor) -> Tensor:
    gain, trust = teacher_and_trust(mask, *columns)
    return (grpo(columns[3])[:, None] + 0.1 * trust * gain) * mask


def veto(mask: Tensor, own: Tensor, teacher: Tensor, verdict: Tensor) -> Tensor:
    gain = (teacher - own).clamp(-5, 5)
    gain = torch.where(verdict[:, None] == 1, gain.clamp(min=0), gain)
    return (grpo(verdict)[:, None] + gain / 3) * mask


def rlsd(mask: Tensor, own: Tensor, teacher: Tensor, verdict: Tensor) -> Tensor:
    base = grpo(verdict)[:, None]
    return base * (0.5 + 0.5 * (base.sign() * (teacher - own)).exp().clamp(0.8, 1.2)) * mask


def rlpr(mask: Tensor, reasoned: Tensor, baseline: Tensor) -> Tensor:
    return grpo(row_means(reasoned.exp() - baseline.exp(), mask).clamp(0, 1))


def range_grpo(prediction: Tensor, scores: Tensor) -> Tensor:
    cutoff = scores[math.ceil(0.9 * (len(scores) + 1)) - 1]
    lower, upper = ((prediction + side * cutoff).clamp(0, 1).view(-1, GROUP) for side in (-1, 1))
    middles, widths = (lower + upper) / 2, upper - lower
    weights = 0.2 / (0.2 + widths[:, :, None] + widths[:, None])
    return ((middles[:, :, None] - middles[:, None]) * weights).mean(2).view(-1)


def batch_scaled(values: Tensor) -> Tensor:
    return centred(values) / (centred(values).std(correction=0) + 1e-4)


def teacher_pairs(b: Batch) -> dict[str, Pair]:
    scored: dict[str, Any] = {"mask": b.mask, "logprobs": b.logprobs, "teacher_logprobs": b.other}
    given = scored.copy()
    given.update(teacher_entropy=b.entropy, reward=b.reward, teacher_pass_rate=b.rate)
    columns = tuple(given.values())
    factors = calibrate.Expertise(), calibrate.Discrimination(), calibrate.Confidence()
    parts = pipeline(
        reward.TeacherLogprob(),
        calibrate.ReliabilityProduct(*factors),
        advantage.Reshaped(advantage.Grpo()),
    )
    divergence = b.entropy.clone().requires_grad_()
    return {
        "TRAC as a pipeline": Pair(lambda: parts(groups=GROUP, **given).advantages, trac, columns),
        "trac": Pair(lambda: recipes.trac(groups=GROUP, **given).advantages, trac, columns),
        "veto": Pair(
            lambda: recipes.veto(b.reward, GROUP, **scored).advantages,
            veto,
            (*columns[:3], b.reward),
        ),
        "rlsd": Pair(
            lambda: recipes.rlsd(b.reward, GROUP, **scored).advantages,
            rlsd,
            (*columns[:3], b.reward),
        ),
        "calibrated_distillation": Pair(
            lambda: recipes.calibrated_distillation(divergence, groups=GROUP, **given).loss,
            lambda own, mask, *rest: token_mean(own * teacher_and_trust(mask, *rest)[1], mask),
            (divergence, *columns),
            divergence,
        ),
    }


def recipe_pairs(b: Batch) -> dict[str, Pair]:
    mask, gains = b.mask, b.other + 0.1
    parts = torch.stack([b.reward, b.judge], 1)
    scores = (0.2 * torch.rand(1000)).sort().values
    errors = fit.CalibrationSet.from_scores(scores)
    return {
        "range_grpo": Pair(
            lambda: recipes.range_grpo(b.judge, GROUP, calibration=errors).advantages,
            range_grpo,
            (b.judge, scores),
        ),
        "rlpr": Pair(
            lambda: recipes.rlpr(gains, b.logprobs, GROUP, reference_mask=mask).advantages,
            rlpr,
            (mask, gains, b.logprobs),
        ),
        "reinforce_plus_plus": Pair(
            lambda: recipes.reinforce_plus_plus(b.entropy, mask=mask).advantages,
            lambda paid, mask: whitened((paid * mask).flip(1).cumsum(1).flip(1), mask),
            (b.entropy, mask),
        ),
        "reinforce_plus_plus_baseline": Pair(
            lambda: recipes.reinforce_plus_plus_baseline(b.reward, GROUP, mask=mask).advantages,
            lambda verdict, mask: whitened(centred(verdict)[:, None], mask),
            (b.reward, mask),
        ),
        "gdpo": Pair(
            lambda: recipes.gdpo(parts, GROUP, weights=[1, 1], mask=mask).advantages,
            lambda one, two, mask: whitened((grpo(one) + grpo(two))[:, None], mask),
            (b.reward, b.judge, mask),
        ),
        "additive_judge": Pair(
            lambda: recipes.additive_judge(b.reward, GROUP, judge=b.judge).advantages,
            lambda verdict, judge: batch_scaled(verdict + 0.2 * judge),
            (b.reward, b.judge),
        ),
        "gated_judge": Pair(
            lambda: recipes.gated_judge(b.reward, GROUP, genuine=b.judge).advantages,
            lambda verdict, judge: batch_scaled(verdict * judge),
            (b.reward, b.judge),
        ),
    }


def clipped(ratio: Tensor, gain: Tensor, low: float, high: float) -> Tensor:
    return -torch.minimum(ratio * gain, ratio.clamp(1 - low, 1 + high) * gain)


def ppo(new: Tensor, old: Tensor, gain: Tensor, mask: Tensor) -> Tensor:
    return token_mean(clipped((new - old).exp(), gain, 0.2, 0.2), mask)


def reinforce(new: Tensor, _old: Tensor, gain: Tensor, mask: Tensor) -> Tensor:
    return token_mean(-gain * new, mask)


def gspo(new: Tensor, old: Tensor, gain: Tensor, mask: Tensor) -> Tensor:
    return clipped(row_means(new - old, mask).exp(), gain, 3e-4, 4e-4).mean()


def cispo(new: Tensor, old: Tensor, gain: Tensor, mask: Tensor) -> Tensor:
    return token_mean(-(new - old).exp().clamp(max=5).detach() * gain * new, mask)


def sapo(new: Tensor, old: Tensor, gain: Tensor, mask: Tensor) -> Tensor:
    tau = torch.where(gain > 0, 1.0, 1.05)
    return row_means(-gain * 4 / tau * (tau * ((new - old).exp() - 1)).sigmoid(), mask).mean()


def gmpo(new: Tensor, old: Tensor, gain: Tensor, mask: Tensor) -> Tensor:
    bounded = torch.where(gain > 0, (new - old).clamp(max=0.4), (new - old).clamp(min=-0.4))
    return (-gain * row_means(bounded, mask).exp()).mean()


def dppo(new: Tensor, old: Tensor, gain: Tensor, mask: Tensor) -> Tensor:
    dropped = (gain * (new - old) > 0) & ((new.exp() - old.exp()).abs() > 0.2)
    return token_mean(-(new - old).exp() * gain * ~dropped, mask)


def value_loss(value: Tensor, old: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    near = value.clamp(old - 0.5, old + 0.5)
    return token_mean(torch.maximum((value - target) ** 2, (near - target) ** 2) / 2, mask)


def loss_pairs(b: Batch) -> dict[str, Pair]:
    new = b.logprobs.clone().requires_grad_()

    def pair(formula: Callable[..., Tensor]) -> Pair:
        loss = getattr(objective, formula.__name__.title())()
        return Pair(
            lambda: loss(new, old_logprobs=b.other, advantages=b.gain, mask=b.mask).loss,
            formula,
            (new, b.other, b.gain[:, None], b.mask),
            new,
        )

    critic = objective.ValueLoss()
    policies = (reinforce, ppo, gspo, cispo, sapo, gmpo, dppo)
    return {formula.__name__: pair(formula) for formula in policies} | {
        "value_loss": Pair(
            lambda: critic(new, old_values=b.other, returns=b.entropy, mask=b.mask).loss,
            value_loss,
            (new, b.other, b.entropy, b.mask),
            new,
        )
    }


def pairs(batch: Batch) -> dict[str, Pair]:
    return teacher_pairs(batch) | recipe_pairs(batch) | loss_pairs(batch)


def other_yardsticks(rows: int, tokens: int) -> dict[str, dict[str, Job]]:
    def trac_in_one_group(size: int) -> Job:
        b = Batch(size, 64)
        return lambda: (
            recipes.trac(
                b.judge,
                size,
                logprobs=b.logprobs,
                teacher_logprobs=b.other,
                teacher_entropy=b.entropy,
                teacher_pass_rate=b.reward[:1].expand(size),
            ).advantages
        )

    b = Batch(rows, tokens)
    return {
        "rlpr, over two row sums": {
            "rlpr": lambda: recipes.rlpr(b.other, b.logprobs, GROUP).advantages,
            "sums": lambda: b.other.sum(1) + b.logprobs.sum(1),
        },
        "trac on a group of 64,000, over one of 6,400": {
            str(size): trac_in_one_group(size) for size in (64_000, 6_400)
        },
    }


def check_agreement(name: str, ours: Tensor, theirs: Tensor) -> None:
    """By the norm, since rounding may put a token or a rollout on the other side of a clip."""
    if not (ours - theirs).norm() <= 0.02 * theirs.norm():
        raise AssertionError(f"{name} differs from its formula")
