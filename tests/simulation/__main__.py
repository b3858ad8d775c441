"""Runs schedules, and prints the command that repeats each failure."""

import argparse
import gc
import multiprocessing
import os
import secrets
import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

from simulation import faults, patches
from simulation.planted import PLANTED
from simulation.scenarios import SCENARIOS
from simulation.schedule import Schedule, run_schedule
from support import servers

COMMAND = "PYTHONPATH=tests .venv/bin/python -m simulation"


def first_seed(text):
    return secrets.randbelow(10**9) if text == "random" else int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    add = parser.add_argument
    add("--seed", type=first_seed, default=0, help="the first seed, or 'random'")
    add("--count", type=int, default=1, help="how many schedules")
    add("--job", choices=SCENARIOS, help="run only this scenario")
    names = {"action": "append", "default": [], "choices": faults.ALL, "metavar": "FAULT"}
    add("--with", dest="forced", help="put this in every schedule: %(choices)s", **names)
    add("--without", dest="left_out", help="put this in none", **names)
    add("--plant", choices=PLANTED, help="break the product in this way")
    add("--log", action="store_true", help="print every request, fault, kill and message")
    add("--most-failures", type=int, default=10, help="stop after this many")
    add("--processes", type=int, default=1, help="0 is one for each core")
    add("--progress-every", type=float, default=15, metavar="SECONDS", help="default: 15")
    return parser.parse_args()


def schedules(options):
    jobs = [options.job] if options.job else list(SCENARIOS)
    for seed in range(options.seed, options.seed + options.count):
        yield Schedule(
            seed=seed,
            job=jobs[seed % len(jobs)],
            forced=tuple(options.forced),
            left_out=tuple(options.left_out),
            planted=options.plant,
        )


def prepare():
    patches.import_product()
    # What is loaded by now need not be looked at by the collection after each schedule.
    gc.freeze()


def run_without_log(schedule):
    return replace(run_schedule(schedule), log=[])


def progress_line(options, count, failures, seconds):
    minutes_left = (options.count - count) * seconds / count / 60
    return (
        f"{count:,} of {options.count:,} schedules have run, and {failures} failed. "
        f"About {minutes_left:.0f} min are left."
    )


def main():
    options, started = parse_arguments(), time.monotonic()
    run = run_schedule if options.log else run_without_log
    count, failures, struck = 0, 0, Counter()
    last_shown = started
    print(f"The first seed is {options.seed}.", flush=True)
    with ExitStack() as stack:
        if options.processes == 1:
            prepare()
            reports = map(run, schedules(options))
        else:
            # A process that has run thousands of schedules is large and slow, so each is replaced.
            pool = stack.enter_context(
                multiprocessing.Pool(options.processes or None, prepare, maxtasksperchild=50)
            )
            reports = pool.imap(run, schedules(options), chunksize=10)
        for report in reports:
            count += 1
            struck += report.struck
            for line in report.log:
                print(line)
            if report.failure:
                failures += 1
                print(f"FAILED {report.failure}")
                print(f"Repeat it: {COMMAND} {report.schedule.arguments()} --log\n", flush=True)
            if failures == options.most_failures:
                break
            # A log is compared with another run's, so it holds nothing that depends on real time.
            if not options.log and time.monotonic() >= last_shown + options.progress_every:
                last_shown = time.monotonic()
                print(progress_line(options, count, failures, last_shown - started), flush=True)
    print("Faults:", ", ".join(f"{times:,} {name}" for name, times in sorted(struck.items())))
    print(f"{count:,} schedules, {failures} failed, in {time.monotonic() - started:.1f} s.")
    return 1 if failures else 0


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":
        # The order of a set of strings is part of a schedule.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    servers.isolate()
    os.environ["PYTHONHASHSEED"] = "0"
    sys.exit(main())
