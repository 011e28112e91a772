"""An audit's numbers for a judge, and what it says of them in plain sentences."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..metrics import AuditReport, Estimate
from .teaching import Teaching

#: Our thresholds: of AUROC within groups, of ECE, and of the unlabelled advantages' size.
_RANKS_WELL, _CALIBRATED, _TEACHES = 0.8, 0.05, 0.1
#: The judge that is the signals' learned mix, which is fitted to the labels already.
MIX = "the mix"
_CHANGES = {"gamed": "gamed", "lenient": "more lenient", "harsh": "harsher", "noisy": "noisier"}
_ASK_SCALE = (
    "The ranges of its scores and of the rewards differ. If a score does mean what a reward does, "
    "add --scale same, and otherwise --scale other."
)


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
    #: Whether only the user can tell if its scores are on the rewards' scale.
    asks_scale: bool
    #: Whether it is mostly the worse rollouts that get no score.
    spares_worse: bool
    #: What the labels leave out.
    gaps: list[str]


class Answer(NamedTuple):
    question: str
    sentences: list[str]


class Verdict(NamedTuple):
    level: Literal["use", "care", "stop", "unknown"]
    headline: str
    next_steps: list[str]


class _Advice(NamedTuple):
    #: A name for programs.
    method: str
    level: Literal["use", "care", "stop", "unknown"]
    #: What holds of the judge, as a sentence without its subject.
    finding: str
    step: str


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


def _moved(value: Estimate, up: str = "rose", down: str = "fell", unclear: str = "moved") -> str:
    """Such as "fell by 0.04 (0.01 to 0.07)". It names a direction only where that is clear."""
    if not _differs(value):
        return f"{unclear} by {span(value)}, which may be chance"
    return f"{up} by {span(value)}" if value.value > 0 else f"{down} by {span(value, times=-1)}"


def _level(found: Findings) -> list[str]:
    audit = found.audit
    said = [f"The true mean reward is {span(audit.true_reward)}."]
    error = audit.judge_error
    if not audit.same_scale:
        other = f"The mean score is {span(audit.judge_mean)}, on a scale of its own."
        return [*said, other, *[_ASK_SCALE] * found.asks_scale]
    mean = f"The judge's mean is {span(audit.judge_mean)}"
    if not _differs(error):
        return [*said, f"{mean}: off by {span(error)}, which may be chance."]
    way, sign = ("high", 1) if error.value > 0 else ("low", -1)
    return [*said, f"{mean}: too {way} by {span(error, times=sign)}."]


def _unknown(found: Findings, name: str) -> list[str]:
    return [f"Unknown. {found.audit.reasons[name]}"]


def _ranking_of(audit: AuditReport) -> Estimate:
    return audit.group_auroc if audit.group_auroc.known else audit.auroc


def _ranking(found: Findings) -> list[str]:
    within, overall = found.audit.group_auroc, found.audit.auroc
    over_all = [f"Over all rollouts the AUROC is {span(overall)}."] * overall.known
    if not within.known:
        return [*_unknown(found, "group_auroc"), *over_all]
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


def _error_rates(found: Findings) -> list[str]:
    rates = (
        ("fails", found.audit.false_failures, "right"),
        ("passes", found.audit.false_passes, "wrong"),
    )
    return [
        f"Of {whose} rollouts it {verb} {span(rate, times=100, digits=1)} in 100."
        for verb, rate, whose in rates
        if rate.known
    ]


def _calibration(found: Findings) -> list[str]:
    ece, audit = found.audit.ece, found.audit
    if not ece.known or _error_rates(found):
        return []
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
        return []
    if not slope.known:
        return _unknown(found, "length_slope")
    verdict = "No sign of it"
    if slope.lower > 0:
        verdict = "Yes" if _favours_length(audit) else "Only as long rollouts are wrong more often"
    elif slope.upper < 0:
        verdict = "No, it underrates length"
    slope, direct = (Estimate(*(spread * end for end in each)) for each in (slope, direct))
    said = (
        f"{verdict}: within a group, a rollout that is longer by {float(f'{spread:.3g}'):,g} "
        f"(one standard deviation) is {_moved(slope, 'overrated', 'underrated', 'misjudged')}."
    )
    equal = f"At equal reward its score is {_moved(direct, 'higher', 'lower', 'different')}."
    return [said, *[equal] * (direct.known and (_differs(slope) or _differs(direct)))]


def _doubt(audit: AuditReport) -> str:
    """With few labels, a real change may show in the intervals and still fall short of an alarm."""
    gaming = audit.gaming
    worse, better = gaming.worse_rise, gaming.better_rise
    if gaming.alarm or not audit.auroc.lower > 0.5:
        return ""
    if worse.lower > 2 * max(better.upper, 0):
        return "worse rollouts close in on better ones"
    if better.upper < 2 * min(worse.lower, 0):
        return "better rollouts sink towards worse ones"
    return ""


def change_of(audit: AuditReport) -> str:
    """For a table's cell."""
    gaming = audit.gaming
    if gaming.alarm:
        return f"{_CHANGES[gaming.change]} since step {gaming.since.value:.12g}"
    return "unclear" if _doubt(audit) else "no change" if gaming.rise.known else "unknown"


def _over_the_run(found: Findings) -> list[str]:
    gaming = found.audit.gaming
    if not found.has_steps:
        return []
    if not gaming.alarm and not gaming.rise.known:
        return _unknown(found, "gaming")
    reward = gaming.reward_rise
    after = f"Comparing before and after step {gaming.rise_from:.12g}"
    moves = [f"{after}, the true reward {_moved(reward)}."] * reward.known
    sides = [
        f"The {whose} rollouts' scores {_moved(rise)}."
        for whose, rise in (("worse", gaming.worse_rise), ("better", gaming.better_rise))
        if rise.known
    ]
    if doubt := _doubt(found.audit):
        return [f"No alarm, but {doubt}. More labels may tell why.", *moves, *sides]
    if not gaming.alarm:
        explains = " A better or worse policy explains how the scores moved."
        return [f"No sign of either.{explains * _differs(reward)}", *moves]
    _, earliest, latest = gaming.since
    meaning = {
        "gamed": "worse rollouts score higher than they did, and close in on better ones",
        "lenient": "rollouts of equal reward score higher, and not mainly the worse ones",
        "harsh": "rollouts of equal reward score lower",
        "noisy": "its scores tell better from worse less well than they did",
    }[gaming.change]
    return [
        (
            f"It {'' if gaming.gamed else 'has changed, and '}has been {change_of(found.audit)} "
            f"({earliest:.12g} to {latest:.12g}): {meaning}."
        ),
        *moves,
        *sides,
        f"The alarm came at step {gaming.alarm_step:.12g}.",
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


def _advice(found: Findings) -> _Advice:
    """The rule is ours."""
    audit, ranking = found.audit, _ranking_of(found.audit)
    if not audit.enough_labels or not ranking.known:
        step = "Label more whole groups, drawn at random"
        if not audit.enough_labels and audit.label_skew.known:
            step = "Label rollouts at random, or give each row its chance of being labelled"
        return _Advice("unknown", "unknown", "cannot be audited on these labels", f"{step}.")
    budget = "Train with active labels (judge.Budget), which cancel its bias."
    if audit.gaming.gamed:
        step = f"Do not train on it alone. {budget}"
        return _Advice("active_labels", "stop", f"has been {change_of(audit)}", step)
    if ranking.upper < 0.5:
        step = "Check whether a lower score is meant to be better. Until then, train on the labels."
        return _Advice("labels", "stop", "ranks rollouts backwards", step)
    if not ranking.lower > 0.5:
        finding = "is not known to rank rollouts better than chance"
        return _Advice("labels", "stop", finding, "Train on the labels, and not on these scores.")
    if audit.gaming.alarm:
        finding = f"has changed: it has been {change_of(audit)}"
        return _Advice("active_labels", "care", finding, budget)
    if found.spares_worse:
        finding = "gives no score mostly to worse rollouts, which then go unpunished"
        step = "Find why it fails on them. If the rollout is at fault, give it the lowest score."
        return _Advice("active_labels", "care", finding, step)
    if found.computed and found.judge == "teacher":
        step = "Use the veto, which adds the teacher's reward but blames no rollout that passed."
        return _Advice("veto", "use", "follows the verifier", step)
    if not audit.group_auroc.lower >= _RANKS_WELL:
        finding = "is not known to rank a group well enough to train on alone"
        return _Advice("active_labels", "care", finding, budget)
    if _favours_length(audit):
        return _Advice("active_labels", "care", "ranks well, but would teach length", budget)
    watch = "Keep labelling a few rollouts, to watch for gaming."
    if found.computed:
        return _Advice("rlpr", "use", "ranks a group as the verifier does", f"Use RLPR. {watch}")
    as_it_is = f"Train on it as it is. {watch}"
    if audit.false_passes.known and audit.false_failures.known:
        finding = (
            f"ranks well: it fails {audit.false_failures.value:.0%} of right rollouts, and passes "
            f"{audit.false_passes.value:.0%} of wrong ones"
        )
        return _Advice("judge", "use", finding, as_it_is)
    if audit.ece.upper <= _CALIBRATED:
        return _Advice("judge", "use", "ranks well, and is calibrated", as_it_is)
    # No curve changes what a score with two values teaches.
    if found.judge == MIX or len(audit.bins) <= 2:
        return _Advice("judge", "use", "ranks well", as_it_is)
    step = f"Train on it, recalibrated on your labels (fit.isotonic). {watch}"
    finding = "ranks well, on a scale of its own"
    if audit.same_scale:
        fault = "is not" if audit.ece.lower > _CALIBRATED else "may not be"
        finding = f"ranks well, but {fault} calibrated"
    return _Advice("recalibrated_judge", "use", finding, step)


def method_for(found: Findings) -> tuple[str, str]:
    """A name for programs, and the advice."""
    advice = _advice(found)
    return advice.method, advice.step


def verdict(found: Findings) -> Verdict:
    audit, advice = found.audit, _advice(found)
    steps = [advice.step]
    if audit.gaming.alarm:
        since = f"step {audit.gaming.since.value:.12g}"
        look = f"Read the wrong rollouts that score highest from {since} on"
        cause = f"Find what changed at {since}: the judge, its setup, or what the policy writes"
        steps.insert(0, f"{look if audit.gaming.gamed else cause}.")
    if doubt := _doubt(audit):
        steps.insert(0, f"Label more, to tell whether it has changed: over the run, {doubt}.")
    if audit.enough_labels and not audit.group_auroc.known and advice.method != "unknown":
        steps.append("Label whole groups, so that the audit can tell how it ranks within one.")
    steps += [_ASK_SCALE] * (found.asks_scale and audit.enough_labels)
    subject = {MIX: "The mix", "judge": "The judge"}.get(found.judge, f"The signal {found.judge}")
    return Verdict(advice.level, f"{subject} {advice.finding}.", steps)


def _method(found: Findings) -> list[str]:
    said, teaching = [method_for(found)[1]], found.teaching
    # Intervals are a choice only for a sound judge whose scores are still to be calibrated.
    if teaching is None or not (teaching.given or method_for(found)[0] == "recalibrated_judge"):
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
    if not audit.enough_labels:
        said = [audit.reasons["labels"], *found.gaps, _advice(found).step]
        return [Answer("Can it be audited?", said)]
    asked = [
        Answer("Take care.", list(found.gaps)),
        Answer("What is the true mean reward?", _level(found)),
        Answer("Does it rank a group's rollouts rightly?", _ranking(found)),
        Answer("How often does it err?", _error_rates(found)),
        Answer("Is it calibrated?", _calibration(found)),
        Answer("Does it favour length?", _length(found)),
        Answer("Is it gamed, or has it changed?", _over_the_run(found)),
        Answer("How many labels is it worth?", _worth(found)),
        Answer("Which method fits?", _method(found)),
    ]
    return [each for each in asked if each.sentences]
