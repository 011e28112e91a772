"""The Python reference. Griffe reads the source, since an import needs the compiled extension."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import griffe


def add_stage_functions(package: Any, stubs: Path) -> None:
    """They are made at import, so only their stubs have their signatures."""
    for path in sorted(stubs.glob("*.pyi")):
        module = package[path.stem]
        for made in list(griffe.visit(path.stem, path, path.read_text("utf-8")).members.values()):
            if not made.is_alias:
                module.set_member(made.name, made)


def docstring_of(member: Any) -> str:
    """Its own, or that of the member which it overrides."""
    bases = member.parent.mro() if member.parent and member.parent.is_class else []
    alike = [member, *(base[member.name] for base in bases if member.name in base.members)]
    return next((each.docstring.value for each in alike if each.docstring), "")


def public_modules(module: Any) -> Iterator[Any]:
    yield module
    for name, member in sorted(module.members.items()):
        if not name.startswith("_") and not member.is_alias and member.is_module:
            yield from public_modules(member)


def public_members(owner: Any) -> Iterator[Any]:
    for name, member in owner.all_members.items():
        base = public_base(owner) if owner.is_class else None
        if base and name in base.all_members and (member.inherited or not member.docstring):
            continue
        if name.startswith("_"):
            public = name == "__call__"
        elif owner.is_class:
            # What `__init__` stores is left out, since the class's docstring explains that.
            public = bool(member.labels - {"instance-attribute"}) or not member.is_attribute
            public |= f"\n    {name}: " in f"\n{home_of(member).parent.source}"
        elif owner.exports is not None:
            public = name in owner.exports
        else:
            public = not member.is_alias or f"import {name} as {name}\n" in f"{owner.source}\n"
        if public and not member.is_module:
            yield home_of(member)


def public_base(owner: Any) -> Any:
    """The nearest base that has an entry of its own, where its members are listed."""
    return next((base for base in owner.mro() if base.name in ("Method", "Objective")), None)


def home_of(member: Any) -> Any:
    return member.final_target if member.is_alias else member


def signature_of(member: Any) -> str:
    """Without annotations, most of which only say "any array"."""
    words: list[str] = []
    if member.is_class and "NamedTuple" in map(str, member.bases):
        fields = [each for each in member.members.values() if "property" not in each.labels]
        words = [each.name + f"={each.value}" * (each.value is not None) for each in fields]
    for each in member.parameters:
        kind = each.kind.value
        if kind == "keyword-only" and not any(word.startswith("*") for word in words):
            words.append("*")
        if kind.startswith("variadic"):
            words.append(("*" if "positional" in kind else "**") + each.name)
        elif each.name not in ("self", "cls") and not each.name.startswith("_"):
            words.append(each.name if each.default is None else f"{each.name}={each.default}")
    returned = f" -> {member.returns}" if member.is_function and member.returns else ""
    return f"({', '.join(words)}){returned}"


class PythonReference:
    """A page of MyST for each public module, and the names on them that lack a docstring."""

    def __init__(self, source: Path, twin_of: Callable[[str], str]) -> None:
        self.twin_of = twin_of
        extensions = griffe.load_extensions("griffe_sphinx")  # reads `#:` comments
        package: Any = griffe.load(
            "calibrant", search_paths=[source], extensions=extensions, allow_inspection=False
        )
        add_stage_functions(package, source / "calibrant" / "_signatures")
        self.undocumented: set[str] = set()
        self.pages = {module.path: self.page(module) for module in public_modules(package)}

    def said_of(self, member: Any) -> str:
        """A field needs no comment of its own if its class's docstring names it."""
        said = docstring_of(member)
        is_field = member.is_attribute and member.parent.is_class
        if not said and not (is_field and f"`{member.name}`" in docstring_of(member.parent)):
            self.undocumented.add(member.path)
        return said.replace("<", "\\<")

    def page(self, module: Any) -> str:
        members = sorted(
            public_members(module), key=lambda each: each.name.lower().replace("_", "")
        )
        start = [f"# {module.path}", f"```{{py:module}} {module.path}\n```", self.said_of(module)]
        return "\n\n".join([*start, *(self.entry(each, module.path) for each in members)])

    def entry(self, member: Any, home: str = "") -> str:
        inside = member.parent.is_class
        parts = [self.said_of(member), self.twin_of(f"{home}.{member.name}")]
        if member.is_attribute:
            role, rest = "attribute" if inside else "data", ""
        elif member.is_class:
            role, rest = "class", signature_of(member)
            if base := public_base(member):
                parts.append(f"It also has the members of {{py:class}}`{base.name}`.")
            parts += [self.entry(each) for each in public_members(member)]
        else:
            role, rest = "method" if inside else "function", signature_of(member)
        fence = "`" * (3 if inside else 4)
        body = "\n\n".join(filter(None, parts))
        return f"{fence}{{py:{role}}} {member.name}{rest}\n\n{body}\n{fence}" if body else ""
