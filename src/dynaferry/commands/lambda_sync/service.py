"""Calling the AWS services that a deployment is made of."""

import time
from collections.abc import Iterator
from typing import Any

from dynaferry.aws.errors import AwsError, aws_errors
from dynaferry.aws.session import Session
from dynaferry.base.errors import DynaferryError

_ABSENT = (
    "ResourceNotFoundException",
    "NoSuchBucket",
    "NoSuchEntity",
    "QueueDoesNotExist",
    "AWS.SimpleQueueService.NonExistentQueue",
)
_WAIT_MINUTES = 30
_MOST_POLL_SECONDS = 5.0


class Service:
    """Calls one AWS service about one resource, and names that resource in errors."""

    def __init__(self, session: Session, service: str, resource: str) -> None:
        self._session = session
        self._service = service
        self._resource = resource

    def call(self, method: str, **request: Any) -> Any:
        action = f"{self._service}:{method.title().replace('_', '')}"
        with aws_errors(action, self._resource):
            return getattr(self._session.client(self._service), method)(**request)

    def call_if_exists(self, method: str, **request: Any) -> Any:
        """Make the call, and return `None` if the resource does not exist."""
        try:
            return self.call(method, **request)
        except AwsError as error:
            # CloudFormation has no error code for a missing stack.
            no_stack = error.code == "ValidationError" and "does not exist" in error.message
            if no_stack or error.code in _ABSENT:
                return None
            raise


def polls(subject: str) -> Iterator[None]:
    """Pace a blocking loop that waits for `subject` to settle, and raise when time is up."""
    deadline = time.monotonic() + 60 * _WAIT_MINUTES
    delay = 0.1
    while time.monotonic() < deadline:
        yield
        time.sleep(delay)
        delay = min(2 * delay, _MOST_POLL_SECONDS)
    raise DynaferryError(
        f"{subject} is still changing after {_WAIT_MINUTES} minutes. Look at it in the AWS "
        "console.",
    )
