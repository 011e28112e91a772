"""A Griffe extension: finds the package's public names in its source, and checks their docstrings.

The package is not imported, since that needs the compiled extension.
"""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

NATIVE = Path(__file__).resolve().parents[2] / "python" / "native"
#: An entry of native/*_methods.cpp, from which `_publish` makes a class and a function.
ENTRY = re.compile(r'\b(stage|factor)\("(\w+)\.(\w+)\((.*?)\)",\s+"(.*?)",')

log = logging.getLogger("mkdocs.python_names")


def add_stages(package: griffe.Module) -> None:
    entries = "".join(path.read_text("utf-8") for path in sorted(NATIVE.glob("*_methods.cpp")))
    for kind, home, name, settings, summary in ENTRY.findall(entries):
        module, title = package[home], name.title().replace("_", "")
        if not summary and name in module.members and module[name].docstring:
            summary = module[name].docstring.value.partition("\n\n")[0]
        # A tuple lists the choices, of which the first is the default.
        settings = re.sub(r"\(('\w+').*?\)", r"\1", settings).replace("1e999", "math.inf")
        use = "A stage for `pipeline`." if kind == "stage" else "A factor for `ReliabilityProduct`."
        code = f"class {title}:\n {summary and f'{summary} {use}'!r}\n"
        code += f" def __init__(self, {settings}): ...\n"
        if kind == "stage" and name not in module.members:
            said = f"Runs `{title}` alone. It takes the stage's columns, and its settings by name."
            code += f"def {name}(*columns, **named):\n {said!r}\n"
        for made in list(griffe.visit(home, module.filepath, code).members.values()):
            module.set_member(made.name, made)


def is_public(name: str, member: Any, owner: Any) -> bool:
    if name.startswith("_"):
        return name == "__call__"
    if owner.is_class:
        # What `__init__` stores is its arguments, which the class's docstring explains.
        declared = rf"^    {name}\b"
        return not member.is_attribute or bool(
            "property" in member.labels or re.search(declared, member.parent.source, re.M)
        )
    if owner.exports is not None:
        return name in owner.exports
    return not member.is_alias or f"import {name} as {name}\n" in f"{owner.source}\n"


def is_explained_by_class(member: Any) -> bool:
    """A field needs no comment of its own if its class's docstring names it."""
    said = member.parent.docstring if member.is_attribute and member.parent.is_class else None
    return said is not None and f"`{member.name}`" in said.value


def undocumented(owner: Any) -> Iterator[str]:
    """Also marks which members are public."""
    if not (owner.docstring and owner.docstring.value):
        yield owner.path
    if owner.is_module or owner.is_class:
        owner = owner.final_target if owner.is_alias else owner
        for name, member in owner.all_members.items():
            own = member.final_target if member.inherited else member
            own.public = is_public(name, own, owner)
            if own.public and not own.is_module and not is_explained_by_class(own):
                yield from undocumented(own)


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        add_stages(pkg)
        inner = [each for each in pkg.members.values() if not each.is_alias and each.is_module]
        modules = [pkg, *(each for each in inner if not each.name.startswith("_"))]
        for path in sorted({path for module in modules for path in undocumented(module)}):
            log.warning("%s is public, but has no docstring", path)
