"""The base of all that must outlast a checkpoint."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from .deferred import check_so_far, setting
from .result import Result

Self = TypeVar("Self", bound="Stateful")

#: What each object held before it changed in the open `all_or_nothing` block.
_undo: ContextVar[list[tuple["Stateful", dict[str, Any]]] | None] = ContextVar("undo", default=None)
#: Whether calls only show the shapes of their results, for torch.compile.
rehearsing: ContextVar[bool] = ContextVar("rehearsing", default=False)


class _RehearsalOver(Exception):
    pass


@contextlib.contextmanager
def rehearsal() -> Iterator[None]:
    """In this block the extension's methods give zeros, and afterwards all state is as it was."""
    with setting(rehearsing, True), contextlib.suppress(_RehearsalOver), all_or_nothing():
        yield
        raise _RehearsalOver


@contextlib.contextmanager
def all_or_nothing() -> Iterator[None]:
    """If the block fails, all state that changed in it is as it was, so the call can be retried."""
    outer = _undo.get()
    changes: list[tuple[Stateful, dict[str, Any]]] = []
    token = _undo.set(changes)
    try:
        yield
        if changes:
            check_so_far()  # within `deferred`, a later stage may yet have failed
    except BaseException:
        for changed, before in reversed(changes):
            vars(changed).update(before)
        raise
    finally:
        _undo.reset(token)
    if outer is not None:
        outer += changes


class Stateful:
    """Its state is the bytes that C++ saves, so either language can load the other's."""

    _kind: ClassVar[Any]
    _native: Any

    if not TYPE_CHECKING:  # which would then allow any attribute

        def __setattr__(self, name: str, value: Any) -> None:
            check_so_far()  # so that nothing learns from a failed call's undefined results
            if (changes := _undo.get()) is not None:
                changes.append((self, vars(self).copy()))
            super().__setattr__(name, value)

    def state_dict(self) -> dict[str, bytes]:
        """What a checkpoint must hold."""
        return {"state": self._native.save()}

    def load_state_dict(self, state: Mapping[str, bytes]) -> None:
        """Raises ValueError, and changes nothing, if the state is damaged or of another kind."""
        loaded = self._kind.load(bytes_in(state))
        self._check_loaded(loaded)
        self._native = loaded

    def _check_loaded(self, loaded: Any) -> None:
        """Raises ValueError if that state cannot take this one's place."""

    @classmethod
    def _of(cls: type[Self], native: Any) -> Self:
        made = cls.__new__(cls)
        made._native = native
        return made

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_native": self._native.save()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _native=self._kind.load(state["_native"]))

    def _record(self, result: Result) -> None:
        if rehearsing.get():
            return
        entries = [(name, value, result.counts[name]) for name, value in result.diagnostics.items()]
        self._native = self._native.recorded(entries)


class Configured(Stateful):
    """Its state holds its settings, which replace the defaults but no others."""

    def _check_loaded(self, loaded: Any) -> None:
        own, saved = self._native.settings(), loaded.settings()
        if own not in (saved, type(self)()._native.settings()):
            raise ValueError(
                f"this {type(self).__name__} has the settings {own}, but the saved one has "
                f"{saved}; make it with those or with none, or start afresh"
            )


def bytes_in(state: object) -> bytes:
    content = state.get("state") if isinstance(state, Mapping) else None
    if not isinstance(content, bytes | bytearray | memoryview):
        raise ValueError("this is not the state_dict of a calibrant object")
    return bytes(content)


def native_of(name: str, given: object, kind: type[Stateful]) -> Any:
    if not isinstance(given, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not a {type(given).__name__}")
    return given._native
