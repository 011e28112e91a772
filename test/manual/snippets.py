"""The manual's fenced code. `snippets.py KIND FILE` writes the C++ of one kind as a program."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

from tables import cpp_checks

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
#: Its C++ snippets are one function, in which each goes on from the last.
TUTORIAL = ROOT / "docs" / "tutorial.md"
PINNED = ROOT / "test" / "pinned"
FENCED = r"^```(?P<language>\w*)\n(?P<code>.*?)^```$"


class Snippet(NamedTuple):
    name: str
    page: Path
    line: int
    language: str
    code: str

    def __str__(self):
        return self.name


def blocks(page, pattern=FENCED):
    """Each match in the page, with the line on which its code starts."""
    text = page.read_text(encoding="utf-8")
    for found in re.finditer(pattern, text, re.MULTILINE | re.DOTALL):
        yield found, text.count("\n", 0, found.start("code")) + 1


def joined(steps):
    """One snippet, in which each step keeps the numbers of its lines."""
    code = ""
    for step in steps:
        code += "\n" * (step.line - steps[0].line - code.count("\n")) + step.code
    return steps[0]._replace(code=code)


def snippets():
    """The snippets of today's manual."""
    for page in PAGES:
        own = [
            Snippet(f"{page.relative_to(ROOT)}:{line}", page, line, *found.groups())
            for found, line in blocks(page)
        ]
        if page == TUTORIAL:
            yield joined([each for each in own if each.language == "cpp"])
        yield from (each for each in own if page != TUTORIAL or each.language != "cpp")


def pinned():
    """The snippets of each release's manual."""
    for page in sorted(PINNED.glob("*/examples.md")):
        for found, line in blocks(page, rf"^## (\S+)\n\n{FENCED}"):
            place, language, code = found.groups()
            yield Snippet(f"{page.parent.name}/{place}", page, line, language, code)


def breaks():
    """For the name of each broken snippet: words of its failure, and words of its upgrade step."""
    table = (PINNED / "breaks.md").read_text(encoding="utf-8").partition("|---|---|---|\n")[2]
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return {name: (failure, step) for name, failure, step in rows}


def examples(language):
    """The snippets that must work, today's and the releases', with each piece of code once."""
    broken, distinct = breaks(), {}
    for each in [*snippets(), *pinned()]:
        if each.language == language and each.name not in broken:
            distinct.setdefault(re.sub(r"\n+", "\n", each.code), each)
    return list(distinct.values())


def with_checks(code, comment, template):
    """Turns each comment `x == value` into a check."""
    return re.sub(rf"^( *){comment} (.+) == (.+)$", rf"\1{template}", code, flags=re.MULTILINE)


def kind_of(snippet):
    return "cuda" if ".cuh>" in snippet.code else "mpi" if "mpi.hpp>" in snippet.code else "plain"


def program(chosen, with_tables=False):
    includes = {"#include <calibrant/calibrant.hpp>", '#include "expect.hpp"'}
    bodies = []
    for snippet in chosen:
        includes.update(re.findall(r"^#include.*", snippet.code, re.MULTILINE))
        code = with_checks(re.sub(r"(?m)^#include.*", "", snippet.code), "//", r"expect(\2, \3);")
        bodies.append(f'\n#line {snippet.line} "{snippet.page}"\n{code}')
    if with_tables:
        includes.add('#include "tables.hpp"')
        bodies.append(cpp_checks())
    parts = []
    for number, code in enumerate(bodies):
        whole = (
            code.replace("int main()", "void run()")
            if "int main()" in code
            else f"void run() {{{code}}}"
        )
        parts.append(f"namespace snippet_{number} {{\nusing namespace calibrant;\n{whole}\n}}")
    calls = "".join(f"  snippet_{number}::run();\n" for number in range(len(parts)))
    return "\n".join(
        [*sorted(includes), *parts, f"int main() {{\n{calls}  return verdict();\n}}\n"]
    )


if __name__ == "__main__":
    kind, output = sys.argv[1:]
    of_kind = [snippet for snippet in examples("cpp") if kind_of(snippet) == kind]
    if not of_kind:
        sys.exit(f"the manual has no snippet of the kind {kind}")
    Path(output).write_text(program(of_kind, with_tables=kind == "plain"), encoding="utf-8")
