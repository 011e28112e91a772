"""MkDocs hooks: lay the site out like the repository, so that a page's links work in both."""

import logging
import re
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
EXTRA = ROOT / "build" / "docs" / "extra"
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
#: A relative link's path, without its anchor.
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[)#])")
#: A fenced block, a link or a heading, which all stay as they are, or else a C++ name in code.
CPP_NAME = re.compile(r"^```.*?^```|\[[^]]*\]\(|^#[^\n]*|`((\w+)(?:::\w+)+)[^`]*`", re.M | re.S)

log = logging.getLogger("mkdocs.hooks")


def python_modules() -> list[str]:
    inner = (ROOT / "python" / "calibrant").glob("[a-z]*")
    return ["calibrant", *sorted(f"calibrant.{p.stem}" for p in inner if p.suffix in ("", ".py"))]


def on_config(config: MkDocsConfig) -> None:
    """Each section of docs/README.md is a tab, with the link that starts each of its rows."""
    config.nav = [{"Home": ["README.md", "docs/README.md"]}]
    for section in (ROOT / "docs" / "README.md").read_text("utf-8").split("\n## ")[1:]:
        title = section.partition("\n")[0]
        rows = re.findall(r"^\| \[(.+?)\]\((.+?)\)", section, re.M)
        pages: list[object] = [{name: site_path(ROOT / "docs" / path)} for name, path in rows]
        if title == "Reference":
            pages.append({"C++": "cpp/index.html"})
            pages.append({"Python": [{name: f"python/{name}.md"} for name in python_modules()]})
        config.nav.append({title: pages})


def on_pre_build(**_: object) -> None:
    """Doxygen itself does not warn of an undocumented concept, empty struct or namespace."""
    for kind in ("concept", "struct", "namespace"):
        for path in (EXTRA.parent / "xml").glob(f"{kind}calibrant*.xml"):
            found = ElementTree.parse(path)
            if found.find("compounddef/briefdescription/para") is None:
                log.warning("%s is public, but has no comment", found.findtext(".//compoundname"))


def site_path(path: Path) -> str:
    return path.resolve().relative_to(ROOT).as_posix()


def is_source(path: Path) -> bool:
    return path.is_file() and path.suffix not in (".md", ".svg", ".png")


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Adds the pages, the files that they link to, Doxygen's output and the Python reference."""
    linked = {
        (page.parent / path).resolve()
        for page in PAGES
        for path in LINK.findall(page.read_text("utf-8"))
    }
    for path in sorted({*PAGES, *filter(Path.is_file, linked)}):
        if is_source(path):
            listing = f"````{path.suffix[1:] or 'text'}\n{path.read_text('utf-8')}````"
            content = f"---\nsearch: {{exclude: true}}\n---\n# {site_path(path)}\n\n{listing}"
            files.append(File.generated(config, f"{site_path(path)}.md", content=content))
        else:
            files.append(File.generated(config, site_path(path), abs_src_path=str(path)))
    for path in filter(Path.is_file, EXTRA.rglob("*")):
        name = path.relative_to(EXTRA).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    for module in python_modules():
        files.append(File.generated(config, f"python/{module}.md", content=f"::: {module}"))


@cache
def cpp_names() -> dict[str, str]:
    """Where each C++ name is documented, from Doxygen's tag file."""
    names: dict[str, str] = {}
    for scope in ElementTree.parse(ROOT / "build" / "docs" / "cpp.tags").iterfind("compound"):
        name = scope.findtext("name", "").removeprefix("calibrant").removeprefix("::")
        if scope.get("kind") in ("namespace", "class", "struct", "concept"):
            names[name] = scope.findtext("filename", "")
            for member in scope.iterfind("member"):
                place = f"{member.findtext('anchorfile')}#{member.findtext('anchor')}"
                names.setdefault(f"{name}::{member.findtext('name')}".removeprefix("::"), place)
    return names


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Links each C++ name to the reference, and each source file to its listing."""
    source = page.file.src_uri
    if ROOT / source not in PAGES:
        return markdown

    def to_reference(found: re.Match[str]) -> str:
        name = (found[1] or "").removeprefix("calibrant::")
        if name in cpp_names():
            return f"[{found[0]}]({'../' * source.count('/')}cpp/{cpp_names()[name]})"
        if found[2] in cpp_names():
            log.warning("%s names %s, which is not in the C++ reference", source, name)
        return found[0]

    def to_listing(found: re.Match[str]) -> str:
        return found[0] + ".md" * is_source((ROOT / source).parent / found[0])

    return CPP_NAME.sub(to_reference, LINK.sub(to_listing, markdown))
