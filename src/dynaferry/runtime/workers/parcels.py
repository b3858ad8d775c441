"""Sending the user's functions to a worker, without running the user's program again there."""

import pickle
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from importlib.machinery import PathFinder
from types import FunctionType, ModuleType
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# cloudpickle has one list for the whole process of the modules that it sends by value.
_registering = threading.Lock()


class UnsendableError(Exception):
    """The value holds something that cannot be pickled."""


class Parcel(Generic[T]):
    """A value that has been pickled already. A worker that is sent this receives the value itself.

    Functions and classes go with their code and their globals if they are from `modules`, from the
    main script, or from a module that is still being imported, which may be what began the job.
    The worker imports any others.
    """

    def __init__(self, value: T, modules: Iterable[str] = ()) -> None:
        import cloudpickle

        by_value = {*modules, *_being_imported()} & sys.modules.keys()
        with _registering, ExitStack() as stack:
            try:
                for name in by_value - cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
                self._pickled: bytes = cloudpickle.dumps(value)
            except Exception as error:
                raise UnsendableError(error) from error

    def __reduce__(self) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
        return pickle.loads, (self._pickled,)


def is_safe_to_import(name: str) -> bool:
    """Return whether a worker can find the module, and it has no sign of beginning a job."""
    module, package = sys.modules.get(name), name.partition(".")[0]
    if module is None or name == "__main__" or PathFinder.find_spec(package) is None:
        return False
    homes = (
        one.__name__ if isinstance(one, ModuleType) else one.__module__
        for one in list(vars(module).values())
        if isinstance(one, ModuleType | FunctionType | type)
    )
    return all(str(home).partition(".")[0] != "dynaferry" for home in homes)


def _being_imported() -> list[str]:
    # The import system has no public way to ask this.
    specs = {
        name: getattr(module, "__dict__", {}).get("__spec__")
        for name, module in sys.modules.copy().items()
    }
    return [
        name
        for name, spec in specs.items()
        if getattr(spec, "_initializing", False) and name.partition(".")[0] != "dynaferry"
    ]
