"""Gives a module a class for each of the extension's stages, and a function where it has none."""

import inspect
from collections.abc import Callable
from typing import Any

from .pipeline import Pipeline
from .ranks import jointly
from .registry import LAYOUTS, METHODS, SIGNAL_COLUMNS, Method
from .result import Result
from .stages import CLASS_OF, NativeStage


def publish(module: dict[str, Any]) -> Callable[[str], Any]:
    """Returns the module's `__getattr__`, which tells type checkers that there are such names."""
    home = module["__name__"]
    for method in METHODS.values():
        if f"calibrant.{method.module}" != home:
            continue
        written = module.get(method.name)
        stage = _class_for(method, home, method.summary or inspect.getdoc(written) or "")
        module[stage.__name__] = stage
        if not method.role.endswith("factor"):
            CLASS_OF[module.setdefault(method.name, _function_for(stage))] = stage

    def missing(name: str) -> Any:
        raise AttributeError(f"module {home!r} has no attribute {name!r}")

    return missing


def _class_for(method: Method, home: str, summary: str) -> type[NativeStage]:
    settings = method.settings()
    shown = [
        each.replace(default=each.default[0]) if isinstance(each.default, tuple) else each
        for each in settings.parameters.values()
    ]
    reads = ", ".join(
        dict.fromkeys(f"{name}{' if given' * maybe}" for name, _, maybe in method.columns)
    )
    members = {
        "__module__": home,
        "__doc__": f"{summary}\n\nA {method.role} for `pipeline`."
        + f" It reads {reads}." * bool(reads),
        "__signature__": inspect.Signature(shown),
        "_method": method,
        "_parameters": settings,
        "_role": method.role,
        "_takes": method.takes,
        "_widens": method.role == "calibrator" and method.gives == "intervals",
    }
    return type(method.name.title().replace("_", ""), (NativeStage,), members)


def _function_for(stage: type[NativeStage]) -> Callable[..., Result]:
    method, each = stage._method, inspect.Parameter
    needed = [
        *(SIGNAL_COLUMNS[method.takes] if method.takes else ()),
        *["groups"] * method.needs_groups,
    ]
    needed += [name for name, _, maybe in method.columns if not maybe]
    axes = {axis for _, axis, _ in method.columns} | {method.takes[:-1], method.gives[:-1]}
    optional = [name for name, _, maybe in method.columns if maybe] + [
        "episodes"
    ] * method.needs_groups
    optional += [name for axis, layout in LAYOUTS.items() if axis in axes for name in layout]
    settings = inspect.signature(stage).parameters
    signature = inspect.Signature(
        [
            *(
                each(name, each.POSITIONAL_OR_KEYWORD)
                for name in dict.fromkeys(needed)
                if name not in settings
            ),
            *(each(name, each.KEYWORD_ONLY, default=None) for name in dict.fromkeys(optional)),
            *(setting.replace(kind=each.KEYWORD_ONLY) for setting in settings.values()),
        ]
    )

    def function(*given: Any, **named: Any) -> Result:
        arguments = dict(signature.bind(*given, **named).arguments)
        own = {name: arguments.pop(name) for name in settings if name in arguments}
        return Pipeline(stage(**own))(**arguments)

    function.__name__ = function.__qualname__ = method.name
    function.__module__, function.__doc__ = stage.__module__, method.summary
    vars(function)["__signature__"] = signature
    return jointly(function)
