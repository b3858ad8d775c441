"""The simulation runs in its own process, as it replaces the clock and needs a fixed hash seed."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from simulation.scenarios import SCENARIOS
from support.forking import Forked

TESTS = Path(__file__).parents[1]
LONG_JOBS = ("sync", "short-cutover", "rollback", "many-backups")
JOBS_WITH_MANY_RUNS = ("retried-counters", "retried-update", "meddled-sync", "rewind", "continuous")
# Without --job, these seeds run each scenario once.
SEEDS = range(2, len(SCENARIOS) + 2)


def simulate(arguments):
    """Run the simulation in a fork, which starts sooner than its command."""
    command = ["simulation", *arguments.split()]
    with tempfile.NamedTemporaryFile("r") as output:
        process = Forked("simulation.__main__", command, output, output)
        try:
            return subprocess.CompletedProcess(command, process.wait(), output.read())
        finally:
            process.kill()


def simulate_by_command(arguments):
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-m", "simulation", *arguments.split()],
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def failure_in(output):
    return output[output.index("FAILED") : output.index("Repeat it")]


def arguments_to_repeat(output):
    return re.search(r"Repeat it: .* -m simulation (.*)", output)[1]


def seed_ranges():
    """Yield each job's first seed and count. A long job is split, so that no test takes long."""
    for job in SCENARIOS:
        if job in LONG_JOBS:
            yield from ((job, first, 2) for first in range(0, 8, 2))
        elif job in ("followed-backup", "database-sync"):
            yield from ((job, first, 2) for first in (0, 2))
        elif job.startswith("iceberg"):
            yield job, 0, 5
        else:
            yield job, 0, 8 if job in JOBS_WITH_MANY_RUNS else 10


@pytest.mark.parametrize(("job", "first", "count"), list(seed_ranges()))
def test_job_keeps_its_promises(job, first, count):
    done = simulate(f"--job {job} --seed {first} --count {count}")

    assert done.returncode == 0, done.stdout


# Each search starts at its --seed. If a case grows slow, give it the seed that now fails first.
@pytest.mark.parametrize(
    ("planted", "where", "promise"),
    [
        ("checkpoint-ahead-of-acks", "--job copy --with kill", "Resumable"),
        ("no-key-order", "--job load", "Ordered"),
        ("fresh-token-on-resend", "--job counters", "Exact"),
        ("unprocessed-items-dropped", "--job copy --with unprocessed", "Exact"),
        ("capacity-forgotten-at-a-kill", "--job capacity --with kill", "Harmless"),
        ("late-writes-not-corrected", "--job load --with very-late-write", "Ordered"),
        ("unbounded-reading", "--job copy --seed 195", "Flat"),
        ("no-guard-on-what-was-read", "--job delete", "Harmless"),
        ("statement-without-its-guard", "--job update --seed 46", "Harmless"),
        (
            "statement-in-doubt-taken-as-refused",
            "--job undo --with statements-in-doubt --seed 72",
            "Harmless",
        ),
        ("journal-found-by-item", "--job update --with kill", "Exact"),
        ("write-ahead-of-its-image", "--job undo --with kill", "Resumable"),
        ("undo-to-the-first-image", "--job undo", "Harmless"),
        (
            "no-settle-time",
            "--job short-cutover --with late-records --without kill --without interrupt --seed 230",
            "Exact",
        ),
        ("edited-keys-forgotten", "--job index-edit --with kill", "Exact"),
        ("late-changes-not-awaited", "--job rewind --with late-records", "Harmless"),
        ("later-writes-only-compared", "--job rewind --seed 8", "Safe to retry"),
        ("range-taken-anew-on-resume", "--job rewind --with kill --seed 14", "Harmless"),
        ("finished-job-forgotten", "--job retried-update", "Safe to retry"),
        ("every-disk-taken-to-last", "--job retried-update", "Safe to retry"),
        ("file-known-by-its-path", "--job retried-counters", "Safe to retry"),
        ("old-result-for-a-new-file", "--job retried-counters --seed 179", "Safe to retry"),
        ("baseline-outlives-another-job", "--job meddled-sync --seed 23", "Safe to retry"),
        ("migrations-on-record-ignored", "--job meddled-sync --seed 3", "Safe to retry"),
        ("sync-takes-over-unasked", "--job meddled-sync --seed 1", "Safe to retry"),
        ("position-ahead-of-its-rows", "--job database-sync --seed 1", "Accounted for"),
        ("own-spool-trusted", "--job database-sync", "Accounted for"),
    ],
)
def test_planted_fault_is_caught_and_its_command_repeats_it(planted, where, promise):
    where += " --without state-on-s3 --without workers"
    where += f" --{'with' if planted.startswith('statement') else 'without'} early-statements"
    found = simulate(f"--plant {planted} {where} --count 300 --most-failures 1")

    assert found.returncode == 1, found.stdout
    assert promise in failure_in(found.stdout).partition(":")[0], found.stdout
    repeated = simulate(arguments_to_repeat(found.stdout))
    assert failure_in(repeated.stdout) == failure_in(found.stdout)


def test_a_new_interpreter_repeats_a_failure_too():
    found = simulate("--plant no-key-order --job load --count 300 --most-failures 1")

    repeated = simulate_by_command(arguments_to_repeat(found.stdout))
    assert failure_in(repeated.stdout) == failure_in(found.stdout)


@pytest.mark.parametrize(
    ("planted", "where", "promise"),
    [
        ("write-ahead-of-its-commit", "--job counters --with kill --seed 2", "Exact"),
        (
            "write-ahead-of-its-image",
            "--job undo --with kill --seed 10",
            "Resumable",
        ),
        ("capacity-forgotten-at-a-kill", "--job capacity --with kill", "Harmless"),
        ("spool-not-committed", "--job sync --with kill --seed 23", "Resumable"),
        ("lease-not-checked", "--job load --with stall --seed 8", "One runner"),
        ("file-known-by-its-time", "--job load --with kill", "Resumable"),
        ("killed-job-taken-to-run", "--job many-counters --with kill --seed 1", "Resumable"),
    ],
)
def test_planted_fault_is_caught_with_state_on_s3(planted, where, promise):
    where += " --without early-statements --without workers"
    found = simulate(f"--plant {planted} {where} --with state-on-s3 --count 40 --most-failures 1")

    assert found.returncode == 1, found.stdout
    assert promise in failure_in(found.stdout).partition(":")[0], found.stdout


@pytest.mark.parametrize("seeds", [SEEDS[:10], SEEDS[10:]], ids=str)
def test_schedule_is_the_same_step_for_step_whatever_ran_before_it(seeds):
    # The first seeds have schedules with state on S3. A migration there takes too long.
    more = "" if seeds.start == SEEDS.start else "--without state-on-s3"

    def steps(first, count):
        output = simulate(f"--seed {first} --count {count} --with kill --log {more}").stdout
        return output[: output.rindex("Faults:")].splitlines()[1:]

    alone = steps(seeds.start, len(seeds))
    after_others = steps(seeds.start - 2, len(seeds) + 2)

    assert any("kill -9" in line for line in alone)
    assert after_others[-len(alone) :] == alone


def test_a_soak_shows_its_progress_and_the_random_seed_that_repeats_it():
    def soak(seed):
        return simulate(f"--seed {seed} --job dump --count 2 --progress-every 0").stdout

    first = soak("random")
    seed = int(re.match(r"The first seed is (\d+)\.", first)[1])

    assert seed > 0
    assert "1 of 2 schedules have run" in first
    assert re.search("Faults:.*", first)[0] in soak(seed)
