"""Telling whether a transform surely gives the same results in any process and in any order.

It does if all that it can reach is a constant, a function of the same kind, or a part of the
standard library that only computes. Anything that is not known to be one of those counts as state.
"""

import builtins
import datetime
import decimal
import dis
import locale
import re
import sys
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from dynaferry.base.isolation import isolated

_PURE_MODULES = {
    *("base64", "binascii", "blake2", "builtins", "collections", "copy", "datetime", "decimal"),
    *("fractions", "functools", "hashlib", "heapq", "hmac", "html", "ipaddress", "itertools"),
    *("json", "json.decoder", "math", "operator", "re", "statistics", "string", "struct"),
    *("textwrap", "unicodedata", "urllib", "urllib.parse", "uuid", "zlib", "zoneinfo"),
}
# These reach the world, the clock or the interpreter's own state, or differ between processes.
_IMPURE_FUNCTIONS = {
    *("breakpoint", "compile", "delattr", "eval", "exec", "getattr", "globals", "hash", "id"),
    *("input", "locals", "open", "print", "setattr", "vars", "attrgetter", "methodcaller"),
    *("setcontext", "uuid1", "uuid6", "uuid7"),
}
_CLOCKS = {"now", "today", "utcnow"}
_CONSTANTS = {
    *(type(None), bool, int, float, complex, str, bytes, range, re.Pattern, re.RegexFlag),
    *(decimal.Decimal, datetime.date, datetime.timedelta, datetime.timezone),
}
_CHANGES = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "LOAD_BUILD_CLASS"}


class Modules(NamedTuple):
    """The modules that a transform without state depends on."""

    # The transform calls functions of these modules of the user's.
    own: set[str]
    # It uses these packages of the standard library.
    standard: set[str]


def modules_if_stateless(transform: Any) -> Modules | None:
    """Return the modules that the transform uses, or `None` if it has state."""
    reach = _Reach()
    if not (isolated(_has_default_settings) and reach.is_safe(transform)):
        return None
    # Any module may be passed to any function, so each is checked for every attribute name.
    for module in reach.modules:
        members = vars(module)
        if not all(reach.is_safe(members[name]) for name in reach.attributes & members.keys()):
            return None
    packages = {name.lstrip("_").partition(".")[0] for name in reach.pure_modules}
    return Modules(reach.own_modules, packages - {"builtins"})


def _has_default_settings() -> bool:
    """Return whether numbers and dates come out here as they do in a new process."""
    context = decimal.getcontext()
    traps = {signal for signal, is_set in context.traps.items() if is_set}
    return (
        (context.rounding, context.Emax, context.Emin, context.capitals, context.clamp)
        == (decimal.ROUND_HALF_EVEN, 999_999, -999_999, 1, 0)
        and traps == {decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow}
        and locale.setlocale(locale.LC_TIME) == locale.setlocale(locale.LC_NUMERIC) == "C"
    )


class _Reach:
    """Follows all that a function refers to."""

    def __init__(self) -> None:
        self.modules: list[ModuleType] = []
        self.attributes: set[str] = set()
        self.own_modules: set[str] = set()
        self.pure_modules: set[str] = set()
        self._seen: set[FunctionType] = set()

    def is_safe(self, value: Any) -> bool:
        kind = type(value)
        if kind in _CONSTANTS or (kind.__name__ in ("UUID", "ZoneInfo") and self.is_safe(kind)):
            return True
        if kind in (tuple, frozenset):
            return all(map(self.is_safe, value))
        if kind in (datetime.datetime, datetime.time):
            return self.is_safe(value.tzinfo)
        if kind is partial:
            return self.is_safe((value.func, *value.args, *value.keywords.values()))
        if kind is ModuleType:
            self.modules += [] if value in self.modules else [value]
            return value is not builtins and self._is_pure(value.__name__)
        if kind is FunctionType and not _is_pure(value.__globals__.get("__name__")):
            return self._is_safe_function(value)
        if kind in (BuiltinFunctionType, MethodType) and type(value.__self__) is not ModuleType:
            is_own_method = kind is MethodType and not self.is_safe(value.__func__)
            return (
                value.__name__ not in _CLOCKS and not is_own_method and self.is_safe(value.__self__)
            )
        if kind is FunctionType and value.__closure__:
            # A decorator of the standard library may have wrapped any function in this one.
            return False
        if kind in (FunctionType, BuiltinFunctionType) or isinstance(value, type):
            is_impure = value.__name__ in _IMPURE_FUNCTIONS or value.__name__.startswith("__")
            # `re.compile` is harmless, unlike the built-in function of that name.
            return self._is_pure(value.__module__) and (value is re.compile or not is_impure)
        return False

    def _is_pure(self, module: str) -> bool:
        self.pure_modules.add(module or "")
        return _is_pure(module)

    def _is_safe_function(self, function: FunctionType) -> bool:
        if function in self._seen:
            return True
        self._seen.add(function)
        self.own_modules.add(function.__module__)
        try:
            reached = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:
            return False
        reached += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        reached += vars(function).values()
        for step in _steps(function.__code__):
            action, name = step.opname, step.argval
            changes_closure = action in ("STORE_DEREF", "DELETE_DEREF")
            if action in _CHANGES or (changes_closure and name in function.__code__.co_freevars):
                return False
            if action == "LOAD_GLOBAL":
                reached.append(function.__globals__.get(name, _built_in(name) or self))
            elif action == "IMPORT_NAME":
                reached += [sys.modules.get(one, self) for one in (name, name.partition(".")[0])]
            elif step.opcode in dis.hasname:
                if name.startswith(("_", "gi_", "tb_")) or name in _CLOCKS:
                    return False
                self.attributes.add(name)
        return all(map(self.is_safe, reached))


def _built_in(name: str) -> Any:
    """Return the built-in of this name, unless the program has put it there."""
    value = vars(builtins).get(name)
    return value if getattr(value, "__module__", None) == "builtins" else None


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of the code, and of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)


def _is_pure(name: str | None) -> bool:
    """Return whether this is a pure module, and not a file of the user's with the same name."""
    if name is None or name.lstrip("_") not in _PURE_MODULES:
        return False
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is None or file.startswith((sys.base_prefix, sys.base_exec_prefix))
