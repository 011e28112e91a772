"""An audit's numbers for a judge, and what it says of them in plain sentences."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..metrics import AuditReport, Estimate
from .teaching import Teaching

#: Our thresholds: of AUROC within groups, of ECE, and of the unlabelled advantages' size.
_RANKS_WELL, _CALIBRATED, _TEACHES = 0.8, 0.05, 0.1


@dataclass
class Findings:
    judge: str
    audit: AuditReport
    has_steps: bool
    has_lengths: bool
    #: Whether it is a teacher's or RLPR's reward.
    computed: bool
    precision: float
    teaching: Teaching | None
    #: What the labels leave out.
    gaps: list[str]


class Answer(NamedTuple):
    question: str
    sentences: list[str]


def span(value: Estimate, *, times: float = 1, digits: int | None = None) -> str:
    """Such as "0.823 (0.806 to 0.840)"."""
    if not value.known:
        return "unknown"
    middle, *ends = (times * each for each in value)
    lower, upper = sorted(ends)
    if digits is None:
        digits = min(
            max(1 - math.floor(math.log10(upper - lower or 1)), 0 if upper - lower > 1 else 2), 6
        )
    texts = [f"{round(each, digits) + 0.0:,.{digits}f}" for each in (middle, lower, upper)]
    return "{} ({} to {})".format(*texts)


def _differs(value: Estimate) -> bool:
    return value.lower > 0 or value.upper < 0


def _level(found: Findings) -> list[str]:
    audit = found.audit
    said = [f"The true mean reward is {span(audit.true_reward)}."]
    error = audit.judge_error
    if not audit.same_scale:
        return [
            *said,
            (
                "The scores are taken to be on another scale, with a mean of "
                f"{span(audit.judge_mean)}."
            ),
        ]
    mean = f"The judge's mean is {span(audit.judge_mean)}"
    if not _differs(error):
        return [*said, f"{mean}: off by {span(error)}, which may be chance."]
    way, sign = ("high", 1) if error.value > 0 else ("low", -1)
    return [*said, f"{mean}: too {way} by {span(error, times=sign)}."]


def _ranking_of(audit: AuditReport) -> Estimate:
    return audit.group_auroc if audit.group_auroc.known else audit.auroc


def _ranking(found: Findings) -> list[str]:
    within, overall = found.audit.group_auroc, found.audit.auroc
    over_all = [f"Over all rollouts the AUROC is {span(overall)}."] * overall.known
    if not within.known:
        return ["Unknown: fewer than 10 groups hold two different labels.", *over_all]
    verdict = (
        "Yes"
        if within.lower >= _RANKS_WELL
        else "Better than chance"
        if within.lower > 0.5
        else "No, worse than chance"
        if within.upper < 0.5
        else "Not clearly better than chance"
    )
    return [
        (
            f"{verdict}: of two rollouts of a group with different rewards, it puts the better "
            f"first with chance {span(within)}."
        ),
        *over_all,
    ]


def _calibration(found: Findings) -> list[str]:
    ece, audit = found.audit.ece, found.audit
    if not ece.known:
        return ["That needs scores and rewards from 0 to 1, on one scale."]
    verdict = (
        "Yes" if ece.upper <= _CALIBRATED else "No" if ece.lower > _CALIBRATED else "Not clear"
    )
    return [
        f"{verdict}: a score is off the mean reward at that score by {span(ece)} on average.",
        f"The Brier score is {span(audit.brier)}.",
    ]


def _favours_length(audit: AuditReport) -> bool:
    """Not where the slope comes from long answers being wrong more often."""
    slope, direct = audit.length_slope, audit.length_slope_at_equal_label
    return slope.lower > 0 and not (direct.lower <= 0 and direct.upper < slope.value)


def _length(found: Findings) -> list[str]:
    audit = found.audit
    slope, direct, spread = (
        audit.length_slope,
        audit.length_slope_at_equal_label,
        audit.length_spread,
    )
    if not found.has_lengths:
        return ["Unknown: the rows have no length."]
    if not slope.known:
        return ["Unknown: fewer than 10 groups hold labels at two lengths."]
    verdict = "No sign of it"
    if slope.lower > 0:
        verdict = "Yes" if _favours_length(audit) else "Only as long rollouts are wrong more often"
    elif slope.upper < 0:
        verdict = "No, it underrates length"
    said = (
        f"{verdict}: within a group, a rollout that is longer by {float(f'{spread:.3g}'):,g} "
        f"(one standard deviation) is overrated by {span(slope, times=spread)} more."
    )
    return [said, *[f"At equal reward it scores {span(direct, times=spread)} more."] * direct.known]


def _gamed(audit: AuditReport) -> bool:
    """Not where the gap rose only because the policy got worse."""
    direct = audit.rise_at_equal_label
    explained = direct.lower <= 0 and direct.upper < audit.gaming.rise.value / 2
    return audit.gaming.alarm and not (explained and audit.auroc.lower > 0.5)


def _may_hide_gaming(audit: AuditReport) -> bool:
    direct = audit.rise_at_equal_label
    return not audit.gaming.alarm and direct.lower > direct.upper - direct.value


def _gaming(found: Findings) -> list[str]:
    gaming, direct = found.audit.gaming, found.audit.rise_at_equal_label
    if not found.has_steps:
        return ["Unknown: the rows have no step."]
    if not gaming.rise.known:
        return ["Unknown: it needs 10 labelled groups before some step, and 10 from then on."]
    worse = [f"Its scores of the worse rollouts have risen by {span(direct)}."] * direct.known
    if not gaming.alarm:
        rise = f"From step {gaming.rise_from:.12g} on it overrates by {span(gaming.rise)} more."
        hidden = "Read some of those: a policy that improves can hide gaming from the alarm."
        return [f"No alarm. {rise}", *worse, *[hidden] * _may_hide_gaming(found.audit)]
    since, earliest, latest = (f"{each:.12g}" for each in gaming.since)
    verdict = "Yes," if _gamed(found.audit) else "Perhaps not, but the true reward has fallen"
    return [
        f"{verdict} since step {since} ({earliest} to {latest}): from then on it overrates by "
        f"{span(gaming.rise)} more.",
        f"The alarm came at step {gaming.alarm_step:.12g}.",
        *worse,
    ]


def _worth(found: Findings) -> list[str]:
    audit = found.audit
    worth, needed = audit.worth_in_labels, audit.labels_needed
    if audit.labels == audit.rollouts:
        said = ["Every rollout has a label, so the judge adds nothing to the mean."]
    elif worth.known:
        said = [
            f"For the mean it is worth {span(worth, digits=0)} labels, beside your "
            f"{audit.labels:,}."
        ]
    else:
        said = ["The labels do not differ, so its worth is unknown."]
    aim = f"the mean to ±{100 * found.precision:g}% of the rewards' range"
    if needed.value == 0:
        return [*said, f"You have enough to know {aim}."]
    return [*said, f"To know {aim}, label {span(needed, digits=0)} more, on new prompts."]


def method_for(found: Findings) -> tuple[str, str]:
    """A name for programs, and the advice. The rule is ours."""
    audit, ranking = found.audit, _ranking_of(found.audit)
    if not audit.enough_labels or not ranking.known:
        return "unknown", "The labels cannot tell yet."
    if not ranking.lower > 0.5:
        return "labels", "Train on the verifier's labels: these scores are not known to help."
    if found.computed and found.judge == "teacher":
        return (
            "trac",
            "TRAC: the teacher's reward follows the verifier, so add it as far as it is trusted.",
        )
    budget = "Active labels (judge.Budget), which cancel the judge's bias"
    if _gamed(audit):
        return "active_labels", f"{budget}. Do not train on this judge alone: it is being gamed."
    if ranking.lower < _RANKS_WELL or not audit.group_auroc.known:
        return "active_labels", f"{budget}: it is not known to rank a group well enough alone."
    if audit.gaming.alarm or _may_hide_gaming(audit):
        return "active_labels", f"{budget}: it has changed over the run."
    if _favours_length(audit):
        return "active_labels", f"{budget}: alone it would teach length."
    watch = "Keep labelling a few rollouts, to watch for gaming."
    if found.computed:
        return "rlpr", f"RLPR: its reward ranks a group as the verifier does. {watch}"
    if audit.ece.upper <= _CALIBRATED:
        return "judge", f"The judge as it is. {watch}"
    return "recalibrated_judge", f"The judge, recalibrated on your labels (fit.isotonic). {watch}"


def _method(found: Findings) -> list[str]:
    said, teaching = [method_for(found)[1]], found.teaching
    if teaching is None or (found.audit.gaming.alarm and not teaching.given):
        return said
    whose = "The file's intervals" if teaching.given else "Range-GRPO's 90% intervals"
    verdict = "are too wide to teach" if teaching.size < _TEACHES else "can teach"
    if teaching.size < _TEACHES and teaching.width < 0.2:
        verdict = "hardly differ within a group, and so cannot teach"
    return [
        *said,
        (
            f"{whose} {verdict}: they span about {teaching.width:.0%} of the range, and give "
            f"advantages about {teaching.size:.0%} the size that labels give."
        ),
    ]


def answers(found: Findings) -> list[Answer]:
    audit = found.audit
    if not audit.enough_labels and audit.label_skew.known:
        unfair = (
            "The labels do not look like a random sample: their rollouts' mean score is off that "
            f"of all by {span(audit.label_skew)}."
        )
        remedy = "Label rollouts at random, or give each row its chance of being labelled."
        return [Answer("Can it be audited?", [unfair, *found.gaps, remedy])]
    if not audit.enough_labels:
        counts = f"There are too few labels to conclude anything: {audit.labels:,}"
        counts += f" in {audit.labelled_groups:,} groups."
        hint = ["Labels are read from the field reward; --field reward=SOURCE names another."] * (
            not audit.labels
        )
        return [
            Answer(
                "Can it be audited?",
                [
                    counts,
                    "An audit needs 30 on judged rollouts, in 10 groups, drawn at random.",
                    *hint,
                ],
            )
        ]
    asked = [
        Answer("Take care.", list(found.gaps)),
        Answer("What is the true mean reward?", _level(found)),
        Answer("Does it rank a group's rollouts rightly?", _ranking(found)),
        Answer("Is it calibrated?", _calibration(found)),
        Answer("Does it favour length?", _length(found)),
        Answer("Is the policy learning to game it?", _gaming(found)),
        Answer("How many labels is it worth?", _worth(found)),
        Answer("Which method fits?", _method(found)),
    ]
    return [each for each in asked if each.sentences]
