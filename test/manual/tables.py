"""The manual's tables of columns and of stages, and the C++ that holds them to the headers."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
HEADERS = ROOT / "include" / "calibrant"
SIGNALS = ("rollouts", "intervals", "tokens", "turns")

#: The arguments with which a stage that is a template is checked.
ARGUMENTS = {
    "advantage::pairwise": "<>",
    "advantage::reshaped": "<advantage::grpo>",
    "advantage::siblings": "<>",
    "advantage::turn_returns": "<>",
    "advantage::turns": "<>",
    "calibrate::active_labels": "<host_memory>",
    "calibrate::conformal": "<host_memory>",
    "calibrate::monotone": "<host_memory>",
    "calibrate::reliability_product": "<>",
    "reward::judge_reply": "<judge::yes_no>",
    "reward::mixed": "<host_memory>",
    "reward::scorer": "<host_memory>",
}


def rows(page):
    """Each row as a dictionary by heading, with its `name`, `section` and `place`."""
    path = ROOT / "docs" / "reference" / page
    headings, section = [], ""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if line.startswith("## "):
            section = line[3:]
        elif cells and (name := re.search(r"`(\w+::\w+)`", cells[0])):
            place = f'#line {number} "{path}"'
            own = {"name": name[1], "place": place, "section": section}
            yield dict(zip(headings, cells, strict=True)) | own
        elif cells and not cells[0].startswith("-"):
            headings = cells


def names_in(cell):
    return sorted(re.findall(r"`(\w+)`", cell))


def reads(row):
    """The columns that the stage needs, and the optional ones, which stand in parentheses."""
    needed, _, optional = row["Reads"].partition("(")
    return names_in(needed), names_in(optional)


def gives(row):
    """What the stage gives for each of SIGNALS, and None where it does not take that one."""
    taken = SIGNALS if row["Takes"] == "any" else row["Takes"].split(", ")
    assert set(taken) <= set(SIGNALS), row["place"]
    given = taken if row["Gives"] == "the same" else row["Gives"].split(", ")
    by_kind = dict(zip(taken, given * len(taken) if len(given) == 1 else given, strict=True))
    return [by_kind.get(kind) for kind in SIGNALS]


def declared_keywords():
    for header in HEADERS.rglob("*.hpp"):
        text = header.read_text(encoding="utf-8")
        for space, body in re.findall(r"^namespace (column|output) \{(.*?)^\}", text, re.M | re.S):
            yield from (f"{space}::{name}" for name in re.findall(r"CALIBRANT_\w+\((\w+),", body))


def require_all(wanted, listed, page):
    if lacking := sorted(set(wanted) - {row["name"] for row in listed}):
        sys.exit(f"docs/reference/{page} lacks {', '.join(lacking)}")


def cpp_checks():
    columns, stages = list(rows("columns.md")), list(rows("stages.md"))
    require_all(declared_keywords(), columns, "columns.md")
    lines = [""]
    for row in columns:
        said = f'"{row["Per"]}", "{row.get("Accepts", "")}"'
        lines += [row["place"], f"expect_column({row['name']}, {said});"]
    for row in stages:
        stage = row["name"] + ARGUMENTS.get(row["name"], "")
        if row["section"] == "Factors":
            stage = f"calibrate::reliability_product<{stage}>"
        elif row["section"] == "Sources":
            lines += [row["place"], f'expect_source<{stage}>("{row["Gives"]}");']
        else:
            said = " ".join(kind or "-" for kind in gives(row))
            lines += [row["place"], f'expect_joins<{stage}>("{said}");']
        needs, optional = map(" ".join, reads(row))
        lines += [row["place"], f'expect_reads<{stage}>("{needs}", "{optional}");']
    return "\n".join([*lines, ""])
