"""Each rule of a continuous backup has a schedule that fails without it."""

import pytest

from simulation.continuous.planted import PLANTS
from simulation.test_simulation import failure_in, simulate

# Each search starts at its --seed. If a case grows slow, give it the seed that now fails first.
CASES = {
    "segments-overwritten": ("--seed 0", "Retained|Progress|Exact|Logged|Restorable"),
    "position-not-read-from-the-log": ("--seed 0", "Logged|Exact"),
    "base-dated-by-its-start": ("--seed 5", "Exact"),
    "folded-base-dated-too-early": ("--seed 1", "Exact"),
    "log-sorted-by-time": ("--seed 1", "Exact"),
    "restore-stops-at-a-later-record": ("--seed 1", "Exact"),
    "segments-chosen-by-upload-time": ("--seed 1", "Exact"),
    "horizon-not-settled": ("--seed 1 --with late-records", "Exact"),
    "horizon-ignores-unlisted-children": (
        "--seed 6 --with shard-splits --without child-before-parent",
        "Exact",
    ),
    "empty-pages-counted-across-a-pause": (
        "--seed 22 --with many-empty-pages --with stall --with lost-reply",
        "Exact",
    ),
    "machine-clock-trusted": ("--seed 17", "Exact"),
    "late-changes-not-counted": ("--seed 16", "Reported"),
    "log-filtered-by-new-image": ("--seed 0", "Exact|Logged"),
    "pack-filter-misses-keys": ("--seed 0", "Logged"),
    "retention-keeps-no-base-before-the-window": ("--seed 6", "Retained"),
    "log-removed-before-its-base": ("--seed 63", "Resumable"),
    "trimmed-records-skipped": ("--seed 0", "Logged|Exact"),
    "lost-stream-not-noticed": ("--seed 1", "Progress|Exact"),
}


@pytest.mark.parametrize("planted", [plant.__name__.replace("_", "-") for plant in PLANTS])
def test_planted_fault_is_caught(planted):
    where, promises = CASES[planted]
    where += " --job continuous --without state-on-s3"

    found = simulate(f"--plant {planted} {where} --count 40 --most-failures 1")

    assert found.returncode == 1, found.stdout
    assert failure_in(found.stdout).split()[1].rstrip(":") in promises.split("|"), found.stdout
