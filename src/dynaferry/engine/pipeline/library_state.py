"""Telling whether a program has changed the standard library in a way that a worker would lack.

Programs do so to teach `json` a type, or `urllib.parse` a scheme. A worker imports its own copy.
"""

import sys
import time
from collections.abc import Iterable, Mapping
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

# This reaches the lists in a module's classes.
_LEVELS = 3


def modules_of(packages: set[str]) -> list[str]:
    """List the packages' modules that have been imported."""
    return [name for name in sys.modules.copy() if name.partition(".")[0] in packages]


def library_state(modules: Iterable[str]) -> list[Any]:
    """Describe the modules and the interpreter's settings, to be compared with another process."""
    settings = time.tzname, time.timezone, sys.get_int_max_str_digits(), sys.getrecursionlimit()
    return [settings, *(_members(vars(import_module(name)), _LEVELS) for name in modules)]


def _members(members: Mapping[str, Any], levels: int) -> dict[str, Any]:
    # Private data is left out, because caches are kept there.
    return {
        name: _described(value, levels - 1)
        for name, value in dict(members).items()
        if not isinstance(value, ModuleType) and (name[:1] != "_" or hasattr(value, "__dict__"))
    }


def _described(value: Any, levels: int) -> Any:
    if type(value) in (type(None), bool, int, float, str, bytes):
        return repr(value)
    if levels and type(value) in (list, tuple):
        return [_described(one, levels - 1) for one in value]
    if isinstance(value, FunctionType):
        code, defaults = (
            value.__code__,
            [value.__defaults__, *(value.__kwdefaults__ or {}).values()],
        )
        return code.co_filename, code.co_firstlineno, _described(defaults, 2)
    members = _members(getattr(value, "__dict__", {}), levels) if levels else {}
    return type(value).__name__, str(getattr(value, "__qualname__", "")), members
