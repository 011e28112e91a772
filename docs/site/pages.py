"""Writes Sphinx's sources, laid out like the repository, so that a page's links work in both."""

import re
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from python_pages import PythonReference

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build" / "docs"
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
#: A fenced block, which stays as it is, or else a relative link's path.
LINK = re.compile(r"^```.*?^```|(?<=\]\()([\w./-]+)(?=[)#])", re.M | re.S)
#: A fenced block, a link or a heading, which all stay as they are, or else a C++ name in code.
CPP_NAME = re.compile(r"^```.*?^```|\[[^]]*\]\(|^#[^\n]*|`((\w+)(?:::\w+)+)[^`]*`", re.M | re.S)


def write(name: str, text: str) -> None:
    path = WORK / "source" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def site_path(path: Path) -> str:
    return path.resolve().relative_to(ROOT).as_posix().replace("README.md", "index.md")


@cache
def cpp_names() -> dict[str, str]:
    """Where each C++ name is documented, from Doxygen's tag file."""
    names: dict[str, str] = {}
    for scope in ElementTree.parse(WORK / "cpp.tags").iterfind("compound"):
        if scope.get("kind") in ("namespace", "class", "struct", "concept"):
            name = scope.findtext("name", "")
            names[name] = scope.findtext("filename", "")
            for member in scope.iterfind("member"):
                place = f"{member.findtext('anchorfile')}#{member.findtext('anchor')}"
                names.setdefault(f"{name}::{member.findtext('name')}", place)
    return names


@cache
def cpp_scopes() -> dict[str, ElementTree.Element]:
    kinds = ("class", "concept", "namespace", "struct")
    paths = [path for kind in kinds for path in (WORK / "xml").glob(f"{kind}calibrant*.xml")]
    scopes = [scope for path in paths for scope in ElementTree.parse(path).iterfind("compounddef")]
    return {scope.findtext("compoundname", ""): scope for scope in scopes}


def cpp_twin(python_name: str) -> str:
    """For the Python reference: the equations of the same thing in C++, and a link to it."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", python_name).lower().replace(".", "::")
    if name not in cpp_names() or name == "calibrant::result":  # which is something else
        return ""
    found = (
        cpp_scopes()[name].findall("detaileddescription//formula") if name in cpp_scopes() else []
    )
    equations = "".join(f"```math\n{(each.text or '')[2:-2]}\n```\n\n" for each in found)
    link = f"[`{name.removeprefix('calibrant::')}`](../cpp/{cpp_names()[name]}){{.external}}"
    return f"{equations}See {link} for the {'symbols and ' * bool(found)}details."


def with_cpp_links(text: str, page: Path, faults: list[str]) -> str:
    names = cpp_names()

    def link(found: re.Match[str]) -> str:
        if found[1] in (None, "calibrant::calibrant"):  # the second is CMake's target
            return found[0]
        name, scope = (f"calibrant::{part}".replace("::calibrant", "") for part in found.groups())
        if name in names:
            return (
                f"[{found[0]}]({'../' * site_path(page).count('/')}cpp/{names[name]}){{.external}}"
            )
        if scope in names and page.name != "CHANGELOG.md":  # which also names what is gone
            faults.append(f"{page} names {name}, which is not in the C++ reference")
        return found[0]

    return CPP_NAME.sub(link, text)


def with_linked_files(text: str, page: Path) -> str:
    """Copies the pictures that the page links to, and makes a page of each source file."""

    def link(found: re.Match[str]) -> str:
        target = page.parent / (found[1] or "")
        if target.suffix == ".md" or not target.is_file():
            return found[0].replace("README.md", "index.md") if found[1] else found[0]
        name = site_path(target)
        if target.suffix in (".png", ".svg"):
            write(name, "")
            shutil.copy(target, WORK / "source" / name)
            return found[0]
        language = {".cpp": "cpp", ".hpp": "cpp", ".py": "python"}.get(target.suffix, "text")
        listing = f"````{language}\n{target.read_text('utf-8')}\n````"
        write(f"{name}.md", f"---\norphan: true\nnosearch: true\n---\n# {name}\n\n{listing}")
        return f"{found[0]}.md"

    return LINK.sub(link, text)


def navigation() -> Iterator[str]:
    """Each section of docs/README.md, with the link that starts each of its rows."""
    yield "```{toctree}\n:hidden:\nContents <docs/index>\n```"
    for section in (ROOT / "docs" / "README.md").read_text("utf-8").split("\n## ")[1:]:
        title = section.partition("\n")[0]
        rows = re.findall(r"^\| \[(.+?)\]\((.+?)\)", section, re.M)
        entries = [f"{name} <{site_path(ROOT / 'docs' / path)}>" for name, path in rows]
        if title == "Reference":
            entries += ["cpp/index", "python/index"]
        yield "\n".join(["```{toctree}", ":hidden:", f":caption: {title}", *entries, "```"])


def main() -> list[str]:
    python = PythonReference(ROOT / "python", cpp_twin)
    # Doxygen itself does not warn of a concept, an empty struct or a namespace.
    bare = [k for k, scope in cpp_scopes().items() if scope.find("briefdescription/para") is None]
    undocumented = sorted({*bare, *python.undocumented})
    faults = [f"{name} is public, but is not documented" for name in undocumented]
    for page in PAGES:
        text = with_cpp_links(with_linked_files(page.read_text("utf-8"), page), page, faults)
        ending = navigation() if page == ROOT / "README.md" else ()
        write(site_path(page), "\n\n".join([text, *ending]))
    for module, text in python.pages.items():
        write(f"python/{module}.md", text)
    contents = "\n".join(["```{toctree}", ":maxdepth: 1", *python.pages, "```"])
    write("python/index.md", f"# Python reference\n\n{contents}")
    write("cpp/index.md", "# C++ reference")  # Doxygen's own first page takes its place.
    return faults


if __name__ == "__main__":
    sys.exit("\n".join(main()) or None)
