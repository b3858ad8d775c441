"""What every part of a running job is given."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

from dynaferry.base.reporting import Reporter
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.job import JobSpec


@dataclass(eq=False)
class JobContext:
    """A job's spec and its surroundings. What is put on `resources` is closed when the job ends."""

    spec: JobSpec
    runtime: Runtime
    reporter: Reporter
    resources: AsyncExitStack
    # This refusal of an option waits until it is known whether the run resumes a job that had it.
    refusal_unless_resumed: str | None = None
