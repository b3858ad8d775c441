"""Removing passwords from the errors and notes that leave a library call."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from dynaferry.base.forks import library_call
from dynaferry.base.redaction import Redactor
from dynaferry.base.reporting import RedactedNotes, Reporter

P = ParamSpec("P")
T = TypeVar("T")


def redacted(call: Callable[P, T]) -> Callable[P, T]:
    """Wrap a library call so that no password in its arguments shows in its errors or notes."""
    defaults: dict[str, Any] = call.__kwdefaults__ or {}

    @wraps(call)
    def redacted_call(*arguments: P.args, **keywords: P.kwargs) -> T:
        redact = Redactor([*arguments, *keywords.values()])
        reporter = keywords.get("reporter", defaults.get("reporter"))
        if isinstance(reporter, Reporter):
            keywords["reporter"] = RedactedNotes(reporter, redact)
        try:
            with library_call():
                return call(*arguments, **keywords)
        except Exception as error:
            redact.clean(error)
            raise

    return redacted_call
