"""Schedules that once broke a promise."""

import pytest

from simulation.test_simulation import simulate

SCHEDULES = {
    "kill-while-correcting-merges": "--seed 61 --job load --with kill --without very-late-write "
    "--without late-write",
    "unanswered-then-refused": "--seed 160 --job load --with refused-items",
    "hot-key-with-many-lost-replies": "--seed 60 --job load --with late-write "
    "--with very-late-write --with lost-reply --without kill --without interrupt "
    "--without refused-items",
    "interrupt-while-raising": "--seed 40 --job capacity",
    "in-flight-at-a-kill": "--seed 93 --job capacity --with interrupt",
    "very-late-write-in-sync": "--seed 114 --job sync --with very-late-write "
    "--without late-records --without shard-splits",
    "second-child-listed-late": "--seed 214 --job sync --with shard-splits "
    "--with uneven-children --without late-records --without child-before-parent "
    "--without very-late-write",
    "late-records": "--seed 108 --job sync --with late-records",
    "late-records-during-each-comparison": "--seed 70967 --job sync",
    "rename-on-an-empty-source": "--seed 70957 --job rollback",
    "late-record-of-a-moved-key": "--seed 455872143 --job rollback",
    "old-file-during-a-clean-up": "--seed 20 --job retried-counters",
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule_keeps_its_promises(name):
    done = simulate(f"{SCHEDULES[name]} --without state-on-s3 --without early-statements")

    assert done.returncode == 0, done.stdout
