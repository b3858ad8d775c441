"""Jobs that are not safe to repeat, under an operator who repeats them after any exit status."""

import json
import random
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from dynaferry.base.options import Job, Shape, Write
from dynaferry.spec.job import JobSpec
from simulation.checks import check_equal, require
from simulation.data import Keys, put
from simulation.files import write_input
from simulation.operators import PROMISE, Operator
from simulation.orders import Orders
from simulation.scenarios import update
from simulation.scenarios.common import draw_target

_PLATFORMS = [{}, {}, {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, {"CI": "true"}]
# The nth record adds _BASE**n, so a total shows how often each record was applied.
_BASE = 4
_TRANSFORM = """
def double(item):
    return None if "hold" in item else item | {"price": item["price"] * 2}
"""


@dataclass(kw_only=True)
class _Task:
    """One piece of work, which must take effect once however often its command is given."""

    name: str | None = None
    # A run in the home folder may have left state, and has certainly written to the table.
    was_tried: bool = False
    has_written: bool = False
    # A run has given a result, or has said that the job ended earlier.
    is_done: bool = False
    results: list = field(default_factory=list)

    def spec(self, place):
        """Return the job. `place` takes the path of a file that it reads, and gives one to use."""
        raise NotImplementedError

    def check(self):
        """Check that nothing was applied twice and, if it `is_done`, that nothing is lacking."""
        raise NotImplementedError


class _Retries:
    """The operator's moves, and which answers to them are right."""

    def __init__(self, world):
        self.world, self.operator, self.tasks = world, Operator(world), []
        chance = self.chance = self.operator.chance
        self.uses_names, self.platform = chance.random() < 0.4, chance.choice(_PLATFORMS)
        self.is_declared = chance.random() < 0.7
        if self.is_declared:
            self.operator.declare_home_lasting()

    def run(self, tasks):
        """Try each task a few times, and then finish all of them by following the advice."""
        capacity = self.world.capacity()
        for task in tasks:
            self.tasks.append(task)
            task.name = f"night-{len(self.tasks)}" if self.uses_names else None
            if self.chance.random() < 0.3:
                self._kill_in_the_clean_up(task)
                if self.chance.random() < 0.6:
                    continue
            for _ in range(self.chance.randint(1, 4)):
                # With state on S3, a new disk is like any other.
                if task.was_tried and self.chance.random() < 0.2 and not self.world.is_portable:
                    self._try_on_a_new_disk(task)
                else:
                    self._try_at_home(task, resume=self.chance.random() < 0.7)
        # One task may have to wait for another, or for `jobs init`.
        for _ in range(3):
            for task in self.tasks:
                self._try_at_home(task, resume=True, calm=True)
        self.operator.wait_for_late_writes()
        for task in self.tasks:
            require(task.is_done, PROMISE, "the job cannot be finished by following its advice")
            task.check()
        check_equal(self.world.capacity(), capacity, "Harmless", "capacity after the jobs")

    def _spec(self, task, job):
        moves = self.chance.random() < 0.4
        return replace(task.spec(self.operator.checked_out_again if moves else str), job=job)

    def _kill_in_the_clean_up(self, task):
        """Kill the job as it lowers any capacity that it raised. Chance seldom kills it there."""

        def kill(operation, request, reply):
            if operation == "UpdateTable" and self.world.process.writes:
                self.world.process.kill("in the clean-up")

        self.world.observers.append(kill)
        self._try_at_home(task, resume=True)
        self.world.observers.remove(kill)

    def _try_on_a_new_disk(self, task):
        # A plain run outside a container cannot be told from a first one.
        resume = self.chance.random() < 0.5 or not (task.name or self.platform)
        outcome = self.operator.run(
            self._spec(task, Job(resume=resume, job_id=task.name)),
            folder=self.operator.empty_folder(),
            variables=self.platform,
        )
        started = outcome.wrote or outcome.result is not None
        require(not started, PROMISE, "the job starts in a state folder that may be a new disk's")
        outcome.require_cause(outcome.says("jobs init"))

    def _try_at_home(self, task, *, resume, calm=False):
        # A name that the job has not had is a new job, so the name is left out only later.
        name = None if task.has_written and self.chance.random() < 0.2 else task.name
        job = Job(resume=resume, job_id=name)
        outcome = self.operator.run(self._spec(task, job), variables=self.platform, calm=calm)

        require(not (task.is_done and outcome.wrote), PROMISE, "a finished job writes again")
        if outcome.result is not None:
            self._note_result(task, outcome.result)
        elif outcome.says("has run before") or outcome.says("a name runs only once"):
            task.is_done = True
            # A name gives its result again, unless the next job took the state that held it.
            outcome.require_cause(name is None or not task.results)
        elif outcome.says("jobs init"):
            may_be_retry = resume or name or self.platform
            outcome.require_cause(may_be_retry and not (self.is_declared or task.has_written))
            self.operator.declare_home_lasting()
            self.is_declared = True
        else:
            needs_resume = task.was_tried and not (resume or name) and outcome.says("--resume")
            others = [other for other in self.tasks if other is not task and other.was_tried]
            is_in_the_way = outcome.says("unfinished") or outcome.says("An earlier run")
            waits = is_in_the_way and any(not other.results for other in others)
            outcome.require_cause(outcome.refused and (needs_resume or waits))
        task.was_tried = True
        task.has_written |= outcome.wrote
        task.check()

    def _note_result(self, task, summary):
        task.is_done = True
        task.results.append((summary.ok, summary.read, summary.written, summary.rejected))
        if task.has_written:
            check_equal(task.results[-1], task.results[0], PROMISE, "the result of a finished job")


def retry_counters(world):
    """One file of additions, or one for each of two nights under the same name."""
    chance = world.chance
    keys = Keys(chance)
    table, pace = draw_target(world, keys, raised=chance.random() < 0.5)
    # Nothing can be added to text, so this key's records are rejects, and the job exits with 1.
    put(table, keys.item(2) | {"total": {"S": "text"}})
    write = Write(update_expression="add #total :amount", batch_size=chance.choice([1, 4, 25]))
    spec = JobSpec(command="copy", source="input/", target="ddb://target", write=write, pace=pace)
    nights, size, layout = [], chance.choice([3, 10, 25]), chance.random()
    for night in range(chance.choice([1, 2, 2])):
        numbers = [chance.randrange(6) if index else 0 for index in range(size)]
        records = [
            keys.item(number) | {"amount": {"N": str(_BASE**power)}}
            for power, number in enumerate(numbers, start=night * size)
        ]
        path, _ = write_input(random.Random(layout), "json", records)
        folder = Path("input").rename(f"night-{night + 1}")
        nights.append(_Additions(world, replace(spec, source=path), table, keys, records, folder))

    _Retries(world).run(nights)


class _Additions(_Task):
    def __init__(self, world, spec, table, keys, records, folder):
        super().__init__()
        self._world, self._spec, self._table, self._keys = world, spec, table, keys
        self._records, self._folder, self._began = records, folder, world.clock.now

    def spec(self, place):
        """Each night's files take the place of the other night's."""
        shutil.rmtree("input", ignore_errors=True)
        shutil.copytree(self._folder, "input")
        return replace(self._spec, source=place(self._spec.source))

    def check(self):
        rejected = _rejected_amounts()
        may_be_in_doubt = self._world.clock.now - self._began > 300
        for record in self._records:
            amount = int(record["amount"]["N"])
            total = self._table.items.get(self._keys.of(record), {}).get("total", {"N": "0"})
            times = int(total.get("N", 0)) // amount % _BASE
            require(times <= 1, PROMISE, f"{record} is applied {times} times")
            if self.is_done and not times:
                listed = rejected.count(amount)
                excused = "S" in total or may_be_in_doubt
                require(
                    listed and excused, PROMISE, f"the job is done, but {record} is not applied"
                )
                require(listed == 1, PROMISE, f"{record} is rejected {listed} times")


def _rejected_amounts():
    paths = Path().glob("*rejects.jsonl")
    lines = [line for path in paths for line in path.read_bytes().splitlines()]
    return [json.loads(line)["record"]["amount"] for line in lines]


def retry_update(world):
    """An edit in place, which in some schedules is a function in a file."""
    orders = Orders(world)
    edit = world.chance.choice([edit for edit in update.UPDATES if edit.only_once])
    orders.application.start()

    _Retries(world).run([_Edit(world, orders, edit)])


class _Edit(_Task):
    def __init__(self, world, orders, edit):
        super().__init__()
        self._world, self._orders, self._edit, self._began = world, orders, edit, world.clock.now
        self._spec = edit.spec(world.chance)
        Path("prices.py").write_text(_TRANSFORM)

    def spec(self, place):
        if self._edit.shape.transform is None:
            return self._spec
        return replace(self._spec, shape=Shape(transform=f"{place('prices.py')}:double"))

    def check(self):
        for key in self._orders.events:
            times = len(self._orders.writes_by("job", key))
            require(times <= 1, PROMISE, f"{key} is edited {times} times")
        if self.is_done:
            rejects = self._orders.rejects("orders")
            update.check_edits(self._world, self._orders, self._edit, rejects, self._began)
