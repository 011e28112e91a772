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


class Snippet(NamedTuple):
    page: Path
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def snippets(language=None):
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for found in re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
            if language in (None, found[1]):
                yield Snippet(page, text.count("\n", 0, found.start(2)) + 1, *found.groups())


def with_checks(code, comment, template):
    """Turns each comment `x == value` into a check."""
    return re.sub(rf"^( *){comment} (.+) == (.+)$", rf"\1{template}", code, flags=re.MULTILINE)


def kind_of(snippet):
    return "cuda" if ".cuh>" in snippet.code else "mpi" if "mpi.hpp>" in snippet.code else "plain"


def program(kind):
    chosen = [snippet for snippet in snippets("cpp") if kind_of(snippet) == kind]
    if not chosen:
        sys.exit(f"the manual has no snippet of the kind {kind}")
    includes = {"#include <calibrant/calibrant.hpp>", '#include "expect.hpp"'}
    bodies = {}
    for snippet in chosen:
        includes.update(re.findall(r"^#include.*", snippet.code, re.MULTILINE))
        code = with_checks(re.sub(r"(?m)^#include.*", "", snippet.code), "//", r"expect(\2, \3);")
        key = TUTORIAL if snippet.page == TUTORIAL else snippet
        bodies[key] = f'{bodies.get(key, "")}\n#line {snippet.line} "{snippet.page}"\n{code}'
    if kind == "plain":
        includes.add('#include "tables.hpp"')
        bodies["tables"] = cpp_checks()
    parts = []
    for number, code in enumerate(bodies.values()):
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
    Path(sys.argv[2]).write_text(program(sys.argv[1]), encoding="utf-8")
