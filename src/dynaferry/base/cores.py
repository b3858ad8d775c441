"""How many cores this process can really use, and how many threads and workers a job gets."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
# A container sees its own limit in the first of these with cgroup v2, and in the others with v1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
_MEMORY_FILES = ("memory.max", "memory/memory.limit_in_bytes")

# One thread feeds the others, and cannot keep more than this many busy.
_MOST_THREADS = 6
# One coordinator cannot feed many more workers than this, and each takes about 50 MB.
_MOST_WORKERS = 16
# A container has a worker for this much of its memory, which leaves most of it to the job.
_MEMORY_PER_WORKER = 256 << 20
# A worker takes about 0.2 s of CPU to start, so it must have much more than that to do.
_SECONDS_PER_WORKER = 0.75
# Processes that are idle for more of the time than this leaves are waiting for something else.
_BUSY = 0.7
# Work must take this many times as long as sending it to a worker and back.
_WORK_PER_SENDING = 3


def usable_cores() -> int:
    """Count the cores that the process may run on, within its container's quota of CPU time."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        # With no limit, the quota is "max" or -1.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((_CGROUPS / n).read_text() for n in names).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def thread_count() -> int:
    """Return how many threads share work that releases the GIL. They cost little to start."""
    return min(usable_cores(), _MOST_THREADS)


@dataclass(frozen=True, kw_only=True)
class Load:
    """What a job did in its last `seconds`. The other times are seconds of CPU."""

    seconds: float
    workers: int
    # Workers could do this work, and may have done some. Only the coordinator can do the rest.
    movable: float
    rest: float
    # This much movable work is likely still to come.
    to_come: float


def workers_for(load: Load, most: int | None = None) -> int:
    """Return how many workers the job should have now. `most` replaces the machine's limit."""
    is_busy = load.movable + load.rest >= _BUSY * load.seconds * max(1, load.workers)
    paid_for = int(load.to_come / _SECONDS_PER_WORKER)
    if not is_busy or load.movable < load.rest / 2 or paid_for < 2:
        return load.workers
    most = most or _most_workers()
    # With more workers than this, they would wait for the coordinator.
    fed = math.ceil(load.movable / max(load.rest, 1e-6))
    return max(load.workers, min(fed, paid_for, most) if most > 1 else 0)


def is_worth_sending(work_seconds: float, sending_seconds: float) -> bool:
    return work_seconds >= _WORK_PER_SENDING * sending_seconds


def can_afford_double_work() -> bool:
    """Return whether workers would be faster even if they took twice the CPU of one process."""
    return _most_workers() > 2


def _most_workers() -> int:
    most = min(usable_cores(), _MOST_WORKERS)
    for name in _MEMORY_FILES:
        with suppress(OSError, ValueError):
            most = min(most, int((_CGROUPS / name).read_text()) // _MEMORY_PER_WORKER)
    return most
