"""The base of all that must outlast a checkpoint."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from .deferred import check_so_far
from .result import Result

Self = TypeVar("Self", bound="Stateful")


class Stateful:
    """Its state is the bytes that C++ saves, so either language can load the other's."""

    _kind: ClassVar[Any]
    _native: Any

    if not TYPE_CHECKING:  # which would then allow any attribute

        def __setattr__(self, name: str, value: Any) -> None:
            check_so_far()  # so that nothing learns from a failed call's undefined results
            super().__setattr__(name, value)

    def state_dict(self) -> dict[str, bytes]:
        """What a checkpoint must hold."""
        return {"state": self._native.save()}

    def load_state_dict(self, state: Mapping[str, bytes]) -> None:
        """Raises ValueError, and changes nothing, if the state is damaged or of another kind."""
        if "state" not in state:
            raise ValueError("this is not the state_dict of a calibrant object")
        self._native = self._kind.load(state["state"])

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
        entries = [(name, value, result.counts[name]) for name, value in result.diagnostics.items()]
        self._native = self._native.recorded(entries)


def native_of(name: str, given: object, kind: type[Stateful]) -> Any:
    if not isinstance(given, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not a {type(given).__name__}")
    return given._native
