"""The check that a job's requests must pass while its state is on S3."""

from contextvars import ContextVar
from typing import Protocol


class WriteGuard(Protocol):
    """Each method raises if the request must not be sent."""

    async def before_write(self) -> None:
        """Return once all that the job has recorded so far would survive the loss of its disk."""

    async def before_request(self) -> None:
        """Return while no other run can have the job. This comes just before each attempt."""

    def before_effect(self) -> None:
        """Do both of those for a write that blocks."""


write_guard: ContextVar[WriteGuard | None] = ContextVar("write_guard", default=None)
