"""An audit as one HTML page that loads nothing."""

import html
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .disagreements import Case
from .findings import Findings, change_of
from .report import Report
from .terminal import abridged, printable
from .views import Section, sections_of

_HEAD = """<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: white; max-width: 60rem;
       margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
header { border-left: 6px solid #8a94a3; background: #f4f6f8; padding: 0.8rem 1rem }
header.use { border-color: #2a8a4a } header.care { border-color: #d9a00d }
header.stop { border-color: #c23030 }
h1 { font-size: 1.35rem; line-height: 1.3; margin: 0 }
h2, summary { font-size: 1.15rem; font-weight: 600; border-bottom: 1px solid #ccd3dc;
              margin: 2rem 0 0.5rem }
summary { cursor: pointer; margin-top: 1rem }
header p, ul { margin: 0.5rem 0; padding: 0 } li { margin-left: 1.2rem }
dt { font-weight: 600; margin-top: 0.6rem }
dd { margin: 0 }
figure { display: inline-block; vertical-align: top; width: 28rem; max-width: 100%;
         margin: 1rem 1rem 0 0 }
figure svg { width: 100%; height: auto }
figcaption { font-size: 0.9rem }
.note, article dt { color: #505c6c; font-size: 0.85rem; margin: 0.3rem 0 0 }
article { border: 1px solid #e2e6ec; border-radius: 4px; padding: 0.5rem 0.8rem; margin: 0.6rem 0 }
article dl { display: grid; grid-template-columns: 6.5rem 1fr; margin: 0.3rem 0 0 }
article dd { white-space: pre-wrap; max-height: 14rem; overflow-y: auto; unicode-bidi: plaintext }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums }
th, td { padding: 0.3rem 1.2rem 0.3rem 0; border-bottom: 1px solid #e2e6ec; text-align: left;
         overflow-wrap: break-word }
td:first-child { font-weight: 600; overflow-wrap: anywhere; min-width: 5rem }
@media (max-width: 44rem) {
  table, tbody, tr, article dl { display: block }
  tr { border-bottom: 1px solid #e2e6ec; padding: 0.4rem 0 }
  tr:first-child, td:empty { display: none }
  td { display: flex; justify-content: space-between; gap: 1rem; border: 0; padding: 0 }
  td + td::before { content: attr(data-name); color: #505c6c }
}
</style>"""
_BLUE, _ORANGE, _GREY = "#1f6fb2", "#d9730d", "#8a94a3"


def _text(text: str, *, lines: bool = False) -> str:
    return html.escape(printable(text, lines=lines))


def _axes(height: float = 2.9, **labels: Any) -> Any:
    return Figure((4.6, height), layout="constrained").add_subplot(**labels)


def _figure(axes: Any, title: str, caption: str = "") -> str:
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        axes.figure.legend(frameon=False, loc="outside upper center", ncols=3, columnspacing=1)
    drawn = io.StringIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": _text(title), "text.usetex": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        axes.figure.savefig(
            drawn, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    svg = drawn.getvalue()
    above = f"<figcaption><b>{_text(title)}</b> {caption}</figcaption>"
    return f"<figure>{above}{svg[svg.index('<svg') :]}</figure>"


def _bars(estimates: Sequence[Any]) -> tuple[Any, Any]:
    middle, lower, upper = np.array(estimates).T
    return middle, np.abs([middle - lower, upper - middle])


def _ranking(findings: Sequence[Findings]) -> Iterator[str]:
    kinds = {
        "within a group": ([each.audit.group_auroc for each in findings], 0, _BLUE),
        "over all rollouts": ([each.audit.auroc for each in findings], 0.22, _GREY),
    }
    if not (ends := [each.lower for found, *_ in kinds.values() for each in found if each.known]):
        return
    axes = _axes(0.9 + 0.55 * len(findings), xlabel="chance of putting the better first (AUROC)")
    for label, (found, offset, colour) in kinds.items():
        middle, reach = _bars(found)
        rows = np.arange(len(found)) + offset
        axes.errorbar(middle, rows, xerr=reach, fmt="o", color=colour, label=label, markersize=5)
    left, backing = min(*ends, 0.5) - 0.03, {"color": "white", "pad": 0}
    for row, each in enumerate(findings):
        name = abridged(printable(each.judge), 40)
        axes.text(left + 0.005, row - 0.2, name, parse_math=False, in_layout=False, bbox=backing)
    axes.axvline(0.5, color=_GREY, linestyle=":")
    axes.set(xlim=(left, 1.01), ylim=(len(findings) - 0.5, -0.6), yticks=[])
    axes.spines["left"].set_visible(False)
    yield _figure(axes, "Ranking.", "A coin lies on the dotted line.")


def _over_steps(found: Findings, what: str, **lines: tuple[str, str]) -> Any:
    spans, axes = found.audit.spans, _axes(xlabel="step", ylabel=what)
    steps = [(each.start + each.end) / 2 for each in spans]
    for name, (label, colour) in lines.items():
        middle, lower, upper = np.array([getattr(each, name) for each in spans]).T
        axes.fill_between(steps, lower, upper, color=colour, alpha=0.2, linewidth=0)
        axes.plot(steps, middle, ".-", color=colour, label=label)
    axes.set_xlim(spans[0].start, spans[-1].end)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return axes


def _run(findings: Sequence[Findings]) -> Iterator[str]:
    axes = _over_steps(findings[0], "mean reward", true_reward=("true reward", _BLUE))
    yield _figure(axes, "The policy")
    for found in findings:
        better, worse = ("better rollouts", _BLUE), ("worse rollouts", _ORANGE)
        axes = _over_steps(found, "mean score", better_score=better, worse_score=worse)
        if found.audit.gaming.alarm:
            axes.axvline(found.audit.gaming.since.value, color=_GREY, ls="--", label="change")
        yield _figure(axes, found.judge, f"({change_of(found.audit)})")


def _curve(findings: Sequence[Findings]) -> Iterator[str]:
    (found,) = findings
    if not (bins := [each for each in found.audit.bins if each.true_reward.known]):
        return
    axes = _axes(xlabel="score", ylabel="true mean reward")
    scores, (middle, reach) = [b.judge_mean for b in bins], _bars([b.true_reward for b in bins])
    axes.errorbar(scores, middle, reach, color=_BLUE, linewidth=1)
    axes.scatter(scores, middle, [10 + 200 * each.share for each in bins], color=_BLUE)
    caption = "Larger points stand for more rollouts."
    if found.audit.same_scale:
        axes.axline((scores[0], scores[0]), slope=1, color=_GREY, linestyle=":")
        caption += " A calibrated judge lies on the dotted line."
    yield _figure(axes, "The true reward at each score.", caption)


_PLOTS = {"ranking": _ranking, "run": _run, "curve": _curve}


def _table(header: Sequence[str], *rows: Sequence[str]) -> Iterator[str]:
    """On a phone each row becomes a list, in which a cell shows its column's name."""
    yield f"<table><tr>{''.join(f'<th>{_text(name)}</th>' for name in header)}</tr>"
    for row in rows:
        cells = zip(map(_text, header), map(_text, row), strict=True)
        yield "<tr>" + "".join(f'<td data-name="{a}">{b}</td>' for a, b in cells) + "</tr>"
    yield "</table>"


def _case(case: Case) -> Iterator[str]:
    yield f'<article><b>{_text(case.title)}</b><p class="note">{_text(case.about)}</p><dl>'
    for name, text in case.texts.items():
        yield f"<dt>{name}</dt><dd>{_text(text, lines=True)}</dd>"
    yield "</dl></article>"


def _section(section: Section) -> Iterator[str]:
    title = _text(section.title)
    yield f"<details><summary>{title}</summary>" if section.folded else f"<h2>{title}</h2>"
    if section.table:
        yield from _table(*section.table)
    if section.plotted:
        yield from _PLOTS[section.plot](section.plotted)
    yield "<dl>"
    for question, sentences in section.answers:
        yield f"<dt>{_text(question)}</dt><dd>{_text(' '.join(sentences))}</dd>"
    yield "</dl>"
    for case in section.cases:
        yield from _case(case)
    yield "</details>" * section.folded


def page_of(report: Report) -> str:
    headline, *more = map(_text, report.verdict)
    parts = [
        _HEAD,
        f"<title>{_text(report.summary[0])}</title>",
        f'<header class="{report.level}"><h1>{headline}</h1>',
        *(f"<p>{line}</p>" for line in more),
        "<p><b>What to do next</b></p><ul>",
        *(re.sub("`(.+)`", r"<code>\1</code>", f"<li>{_text(s)}</li>") for s in report.next_steps),
        "</ul>",
        *(f'<p class="note">{_text(line)}</p>' for line in report.summary),
        "</header>",
        *(part for section in sections_of(report) for part in _section(section)),
    ]
    return "\n".join(parts) + "\n"
