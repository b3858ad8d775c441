"""Gathering all that is wrong with a job file, so that one refusal can list it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dynaferry.base.errors import DynaferryError

_found: ContextVar[list[str] | None] = ContextVar("problems", default=None)


@contextmanager
def gathered_problems() -> Iterator[list[str]]:
    """The list that `report` and `checked_apart` add to, for as long as the block lasts."""
    problems: list[str] = []
    token = _found.set(problems)
    try:
        yield problems
    finally:
        _found.reset(token)


def report(problem: str) -> None:
    """Returns if problems are being gathered, and raises if not."""
    problems = _found.get()
    if problems is None:
        raise DynaferryError(problem)
    if problem not in problems:
        problems.append(problem)


@contextmanager
def checked_apart() -> Iterator[None]:
    """An error ends the block, and is reported."""
    try:
        yield
    except DynaferryError as error:
        report(str(error))
