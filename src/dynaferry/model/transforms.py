"""`--transform`: the user's own Python function."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import localcontext
from pathlib import Path
from types import ModuleType
from typing import Any, Self, TypeVar

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.base.isolation import isolated
from dynaferry.model.values import Item, item_from_plain, item_to_plain

T = TypeVar("T")

Function = Callable[[dict[str, Any]], Any]

# Text counts as one bad record. If it were iterated, an empty text would silently skip the record.
_ONE_RECORD: tuple[type, ...] = (dict, Mapping, str, bytes)
_END = object()


@dataclass(frozen=True)
class Script:
    """A function in a file. It carries the file's text, so that another machine can run it."""

    path: str
    function: str
    text: bytes

    @classmethod
    def read(cls, reference: str) -> Self:
        path, _, function = reference.rpartition(":")
        if not path or not function.isidentifier():
            raise DynaferryError(
                f"The transform {quoted(reference)} is not of the form FILE.py:FUNCTION."
            )
        return cls(str(Path(path).resolve()), function, Path(path).read_bytes())

    def load(self) -> Function:
        module = ModuleType(f"dynaferry_transform_{Path(self.path).stem}")
        module.__file__ = self.path
        sys.modules[module.__name__] = module
        # The file may import the files beside it, as when Python runs a script.
        if (folder := str(Path(self.path).parent)) not in sys.path:
            sys.path.append(folder)
        try:
            isolated(exec, compile(self.text, self.path, "exec"), module.__dict__)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise DynaferryError(f"{self.path} fails to load: it {_failure(error)}.") from error
        function: Function | None = getattr(module, self.function, None)
        if not callable(function):
            raise DynaferryError(f"{self.path} has no function {self.function!r}.")
        return function

    def loaded(self) -> Function:
        function = _loaded.get(self)
        if function is None:
            function = _loaded[self] = self.load()
        return function

    def __call__(self, record: dict[str, Any]) -> Any:
        return (_loaded.get(self) or self.loaded())(record)


_loaded: dict[Script, Function] = {}


def resolve(transform: str | Function | None) -> Function | None:
    """Return the transform as a function. A file is loaded now, to fail before any write."""
    if not isinstance(transform, str):
        return transform
    script = Script.read(transform)
    _loaded[script] = script.load()
    return script


def apply(function: Function, item: Item) -> list[Item]:
    items: list[Item] = isolated(results, function, item_to_plain(item), item_from_plain)
    return items


def results(function: Function, plain: dict[str, Any], convert: Callable[[Any], T]) -> list[T]:
    """Call the transform, and convert each record that it gives. The caller must be `isolated`."""
    # Python's own 28 digits would round numbers that DynamoDB holds.
    with localcontext() as context:
        context.prec = 38
        return _results(function, plain, convert)


def _results(function: Function, plain: dict[str, Any], convert: Callable[[Any], T]) -> list[T]:
    result = _guarded(function, plain)
    if result is None:
        return []
    if isinstance(result, _ONE_RECORD) or not hasattr(result, "__iter__"):
        return [convert(result)]
    # Each is converted at once, since a generator may yield the same dict again with new content.
    items, records = [], _guarded(iter, result)
    while (record := _guarded(next, records, _END)) is not _END:
        items.append(convert(record))
    return items


def _guarded(call: Callable[..., Any], *arguments: Any) -> Any:
    """Call the user's code. An exception rejects the record, and an exit stops the job."""
    try:
        return call(*arguments)
    except DynaferryError:
        raise
    except Exception as error:
        raise BadRecordError(f"the transform {_failure(error)}") from None
    except BaseException as error:
        raise DynaferryError(
            f"The transform {_failure(error)}. It can skip a record by returning None, or reject "
            "it by raising an Exception."
        ) from error


def _failure(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"called sys.exit({'' if error.code is None else repr(error.code)})"
    return f"raised {type(error).__name__}: {error}".removesuffix(": ")
