"""Prints the arguments of every public function, class and method of the Python package."""

import importlib
import inspect
import json
import re

MODULES = """advantage calibrate filter fit judge metrics objective plot recipes reward servers tree
    trl verl"""


def members(path, owner):
    listed = inspect.isclass(owner) or hasattr(owner, "__all__")
    exported = [] if listed else re.findall(r"import (\w+) as \1\b", inspect.getsource(owner))
    for name in getattr(owner, "__all__", dir(owner)):
        found = getattr(owner, name, None)
        found = found.fget if isinstance(found, property) else found
        home = getattr(found, "__module__", None) or ""
        public = not name.startswith("_") or name in ("__call__", "__len__")
        if (
            public
            and not (inspect.isclass(found) and issubclass(found, Warning))
            and callable(found)
            and (home.startswith("calibrant") if listed or name in exported else home == path)
        ):
            yield f"{path}.{name}", found
            if inspect.isclass(found):
                yield from members(f"{path}.{name}", found)


def signatures():
    """For each name, its arguments as they are declared, without annotations."""
    table = {}
    for module in ["calibrant", *(f"calibrant.{name}" for name in MODULES.split())]:
        for path, found in members(module, importlib.import_module(module)):
            parameters = inspect.signature(found).parameters.values()
            declared = [each for each in parameters if not each.name.startswith("_")]
            bare = inspect.Signature([each.replace(annotation=each.empty) for each in declared])
            table[path] = re.sub(r"^\(|\)$", "", str(bare))
    return table


if __name__ == "__main__":
    print(json.dumps(signatures(), indent=0))
