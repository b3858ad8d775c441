"""Gathering all that is wrong with a job file, so that one refusal can list it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dynaferry.base.errors import DynaferryError

_found: ContextVar[list[str] | None] = ContextVar("problems", default=None)


@contextmanager
def gathered_problems() -> Iterator[list[str]]:
    """Yield a list that collects the problems which are reported while the block runs."""
    problems: list[str] = []
    token = _found.set(problems)
    try:
        yield problems
    finally:
        _found.reset(token)


def report(problem: str) -> None:
    """Add a problem to those that are being gathered, or if none are, raise it as an error."""
    problems = _found.get()
    if problems is None:
        raise DynaferryError(problem)
    if problem not in problems:
        problems.append(problem)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Report an error that ends the block as a problem, so that later checks still run."""
    try:
        yield
    except DynaferryError as error:
        report(str(error))
