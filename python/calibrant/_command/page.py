"""An audit as one HTML page that loads nothing. No text from a file reaches a plot."""

import html
import io
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ..metrics import AuditReport
from .report import Report, Section
from .terminal import printable

MARK = (
    '<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="calibrant audit">\n'
)
_HEAD = """<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Audit of a judge</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: white; max-width: 60rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { border-bottom: 1px solid #ccd3dc; margin-top: 2.5rem }
dt { font-weight: 600; margin-top: 0.8rem }
dd { margin: 0 }
figure { display: inline-block; vertical-align: top; width: 28rem; max-width: 100%;
         margin: 1rem 1rem 0 0 }
figure svg { width: 100%; height: auto }
figcaption, header p { color: #505c6c; font-size: 0.9rem; margin: 0.2rem 0 }
.table { overflow-x: auto; margin-top: 1rem }
table { border-collapse: collapse; font-size: 0.85rem; font-variant-numeric: tabular-nums }
th, td { padding: 0.3rem 0.8rem; border-bottom: 1px solid #e2e6ec; text-align: right;
         white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; min-width: 8rem }
</style>"""
_TRUE, _JUDGE = "#1f6fb2", "#d9730d"


def _text(text: str) -> str:
    return html.escape(printable(text))


def _figure(axes: Any, caption: str) -> str:
    axes.spines[["top", "right"]].set_visible(False)
    drawn = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": caption}):
        axes.figure.savefig(
            drawn, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    svg = drawn.getvalue()
    return f"<figure>{svg[svg.index('<svg') :]}<figcaption>{caption}</figcaption></figure>"


def _axes(height: float = 3.4, **labels: Any) -> Any:
    return Figure((5, height), layout="constrained").add_subplot(**labels)


def _bars(estimates: Sequence[Any]) -> tuple[Any, Any]:
    middle, lower, upper = np.array(estimates).T
    return middle, [middle - lower, upper - middle]


def _plots(audit: AuditReport) -> Iterator[str]:
    if not audit.enough_labels:
        return
    means = {"True, with the judge": audit.true_reward, "True, by labels alone": audit.labels_alone}
    means |= {"The judge's": audit.judge_mean} if audit.same_scale else {}
    axes = _axes(xlabel="mean reward")
    for row, (name, mean) in enumerate(means.items()):
        middle, reach = _bars([mean])
        axes.errorbar(
            middle, [name], xerr=reach, fmt="o", capsize=4, color=_JUDGE if row == 2 else _TRUE
        )
    axes.set_ylim(len(means) - 0.5, -0.5)
    yield _figure(axes, "The mean reward, with 95% intervals.")

    if bins := [each for each in audit.bins if each.true_reward.known]:
        axes = _axes(xlabel="the judge's score", ylabel="true mean reward")
        axes.bar(
            [each.start for each in audit.bins],
            [each.share for each in audit.bins],
            0.1,
            align="edge",
            color="#e2e6ec",
            edgecolor="white",
        )
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.errorbar(
            [each.judge_mean for each in bins],
            *_bars([each.true_reward for each in bins]),
            fmt="o-",
            capsize=3,
            color=_TRUE,
        )
        yield _figure(
            axes, "A calibrated judge lies on the dotted line. Bars are the rollouts' shares."
        )

    if sum(each.true_reward.known for each in audit.spans) > 1:
        steps = [(each.start + each.end) / 2 for each in audit.spans]
        middle, lower, upper = np.array([each.true_reward for each in audit.spans]).T
        axes = _axes(xlabel="step", ylabel="mean reward")
        axes.fill_between(steps, lower, upper, color=_TRUE, alpha=0.2, linewidth=0)
        axes.plot(steps, middle, color=_TRUE, label="true")
        if audit.same_scale:
            axes.plot(
                steps, [each.judge_mean for each in audit.spans], color=_JUDGE, label="the judge's"
            )
        if audit.gaming.alarm:
            axes.axvline(
                audit.gaming.since.value, color="grey", linestyle="--", label="gamed since"
            )
        axes.legend(frameon=False)
        yield _figure(axes, "Over the run. A gap that opens is a sign of gaming.")


def _section(section: Section) -> Iterator[str]:
    yield f"<h2>{_text(section.title)}</h2><dl>"
    for question, sentences in section.answers:
        yield f"<dt>{_text(question)}</dt><dd>{_text(' '.join(sentences))}</dd>"
    yield "</dl>"
    if section.table:
        yield '<div class="table"><table>'
        for number, row in enumerate(section.table):
            tag = "td" if number else "th"
            yield "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in row) + "</tr>"
        yield "</table></div>"
    if section.plotted:
        yield from _plots(section.plotted)


def page_of(report: Report) -> str:
    summary = "".join(f"<p>{_text(line)}</p>" for line in report.summary)
    parts = [_HEAD, f"<header><h1>Audit of a judge</h1>{summary}</header>"]
    parts += [part for section in report.sections() for part in _section(section)]
    return MARK + "\n".join(parts) + "\n"
