"""How many cores this process can really use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
# A container sees its own limit in the first of these with cgroup v2, and in the others with v1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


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
