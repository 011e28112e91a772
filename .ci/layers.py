"""Checks that includes and imports point one way, and that methods stand on public parts."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

ROOT = Path(__file__).parents[1]

#: A header may include those of its own room, and of the rooms before it.
ROOMS = [
    "version.hpp",
    "config.hpp",
    "detail/base/",
    "core/",
    "concepts/arguments.hpp",
    "detail/policy/",
    "concepts/",
    "detail/host/",
    "detail/engine/",
    "detail/logits/",
    "detail/backend/",
    "backend/",
    "detail/ranks/",
    "ranks/",
    "detail/stages/",
    # Each of these brings the stages of its shape.
    "concepts/token_map.hpp",
    "concepts/row_reduction.hpp",
    "concepts/scan.hpp",
    "concepts/turn_map.hpp",
    "concepts/span_map.hpp",
    "calibrate/log_odds_line.hpp",  # which a fit gives
    "fit/",
    "judge/",
    "tree/",
    "detail/audit/",
    "metrics/",
    "reward/",
    "calibrate/",
    "filter/",
    "advantage/",
    "loss.hpp",
    "objective/",
    "pipeline.hpp",
    "recipes/",
    "laws.hpp",
    "token_stats.hpp",
    "divergence.hpp",
    "detail/head/",
    "head.hpp",
    "saved_state.hpp",
    "adapt/",
    "calibrant.hpp",
]
METHODS = ("reward/", "calibrate/", "filter/", "advantage/", "objective/", "recipes/")
#: The methods that hold other policies, and so may use the machinery.
COMBINATORS = {"advantage/reshaped.hpp", "calibrate/reliability_product.hpp", "reward/sum.hpp"}
#: A module of a Python room may import the extension, its own room, and the rooms before it.
PYTHON_ROOMS = ["_native", "_engine", "_head"]
#: Only these may import the command.
FRONT_DOORS = ("__main__", "_command")
MOST_LOOSE_MODULES = 8


def room_of(header: str) -> int:
    rooms = [room for room in ROOMS if header.startswith(room)]
    if not rooms:
        sys.exit(f"{header} is in none of the rooms of {Path(__file__).name}")
    return ROOMS.index(max(rooms, key=len))


def cycles(needs: Mapping[str, set[str]]) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as cycle:
        yield f"these need each other: {', '.join(cycle.args[1])}"


def header_faults(headers: Mapping[str, str]) -> Iterator[str]:
    includes = {
        name: set(re.findall(r"#include <calibrant/(.+)>", text)) for name, text in headers.items()
    }
    yield from cycles(includes)
    for name, included in includes.items():
        if re.search(r"^namespace calibrant(?!::inline CALIBRANT_RELEASE)", headers[name], re.M):
            yield f"{name} is outside the release's inline namespace"
        for other in included:
            if room_of(other) > room_of(name):
                yield f"{name} includes {other}, which comes after it"
        if name.startswith(METHODS) and name not in COMBINATORS:
            yield from (
                f"{name} includes {other}" for other in included if other.startswith("detail/")
            )
            if "stage_traits" in headers[name]:
                yield f"{name} is a stage, not a policy"


def imports_of(package: Path) -> dict[str, set[str]]:
    def name_of(path: Path) -> str:
        return ".".join(path.relative_to(package).with_suffix("").parts).removesuffix(".__init__")

    imports: dict[str, set[str]] = {}
    for path in package.rglob("*.py"):
        imports[name_of(path)] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level > 0:
                targets = [node.module] if node.module else [each.name for each in node.names]
                imports[name_of(path)] |= {
                    name_of(path.parents[node.level - 1].joinpath(*each.split(".")))
                    for each in targets
                }
    return imports


def module_faults(package: Path) -> Iterator[str]:
    imports = imports_of(package)
    yield from cycles(imports)
    for name, imported in imports.items():
        room = name.partition(".")[0]
        for other in imported:
            other_room = other.partition(".")[0]
            if room in PYTHON_ROOMS:
                allowed = other_room in PYTHON_ROOMS[: PYTHON_ROOMS.index(room) + 1]
            else:
                allowed = other_room != "_command" or room in FRONT_DOORS
            if not allowed:
                yield f"{name} imports {other}, which comes after it"
    loose = sorted(path.name for path in package.glob("_[!_]*.py"))
    if len(loose) > MOST_LOOSE_MODULES:
        yield f"too many private modules are in no room: {', '.join(loose)}"


if __name__ == "__main__":
    tree = ROOT / "include" / "calibrant"
    texts = {
        path.relative_to(tree).as_posix(): path.read_text(encoding="utf-8")
        for path in tree.rglob("*.*")
    }
    faults = [*header_faults(texts), *module_faults(ROOT / "python" / "calibrant")]
    sys.exit("\n".join(faults) or None)
