"""The workers that a job starts by itself."""

import json
import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import urljoin

import pytest

import dynaferry
from dynaferry import Format, Inspect, Pace, Shape
from dynaferry.base import cores
from dynaferry.base.cores import Load, workers_for
from dynaferry.engine.pipeline.stateless import modules_if_stateless
from dynaferry.model.batches import TextRows
from dynaferry.runtime.workers import crew
from support.command import write

COUNT = 5000


@pytest.mark.parametrize(
    ("load", "machine", "expected"),
    [
        ({}, 10, 9),
        ({}, 2, 2),
        ({}, 1, 0),
        ({"rest": 0.001}, 64, 16),
        ({"movable": 0.6, "rest": 0.4}, 64, 2),
        # The job is small, or is nearly over.
        ({"to_come": 1}, 64, 0),
        ({"to_come": 3}, 64, 4),
        # It waits for a limit or a server, or most of its work is the coordinator's.
        ({"seconds": 2}, 64, 0),
        ({"workers": 2}, 64, 2),
        ({"movable": 0.2, "rest": 0.8}, 64, 0),
    ],
)
def test_the_number_of_workers(load, machine, expected, monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: machine)
    monkeypatch.setattr(cores, "_CGROUPS", Path())
    busy = {"seconds": 1, "workers": 0, "movable": 0.9, "rest": 0.1, "to_come": 100}
    assert workers_for(Load(**busy | load)) == expected
    write("memory.max", f"{512 << 20}\n")
    assert workers_for(Load(**busy | load)) == min(expected, 2)


STATELESS = [
    "def f(r): r['a'] = f\"{r['b']}#\".upper(); return r",
    "def f(r):\n for n in range(3): yield {**r, 'n': [n * m for m in (1, 2)]}",
    "import re, json\nP = re.compile('a')\ndef g(t): return P.sub('', t)\n"
    "def f(r): return json.loads(g(re.compile('b').sub('', r['a'])))",
    "from decimal import Decimal\nRATE = Decimal('1.2')\ndef f(r): return {'a': r['a'] * RATE}",
    "from datetime import datetime, UTC\nNOW = datetime.now(UTC)\n"
    "def f(r): return {'a': str(NOW - datetime.fromisoformat(r['a']))}",
    "import hashlib\nf = (lambda salt: lambda r: {'a': hashlib.sha256(salt).hexdigest()})(b'')",
    "from functools import partial\nf = partial(lambda r, name: {name: 1}, name='a')",
]
STATEFUL = [
    "n = 0\ndef f(r):\n global n\n n += 1",
    "seen = set()\ndef f(r): seen.add(r['id'])",
    "seen = ([],)\ndef f(r): return [seen[0].append(1) for _ in r]",
    "def f(r, seen={}): seen[r['id']] = 1",
    "def f(r, *, seen=[]): seen.append(1)",
    "def f(r): f.seen.append(1)\nf.seen = []",
    "def f(r): f.n += 1\nf.n = 0",
    "def f(r): f.__dict__['n'] = 1",
    "def f(r): setattr(f, 'n', 1)",
    "def f(r): globals()['n'] = 1",
    "def g():\n n = 0\n def f(r):\n  nonlocal n\n  n += 1\n return f\nf = g()",
    "import itertools\nc = itertools.count()\ndef g(): return next(c)\ndef f(r): return g()",
    "c = (n for n in range(9)).__next__\ndef f(r): return c()",
    "add = set().add\ndef f(r): add(1)",
    "class A:\n def f(self, r): return r\nf = A().f",
    "class A:\n seen = []\ndef f(r): A.seen.append(1)",
    "import random\ndef f(r): return random.random()",
    "from random import random\ndef f(r): return random()",
    "def f(r):\n import random\n return random.random()",
    "import uuid\ndef f(r): return uuid.os.getpid()",
    "import decimal\ndef f(r): return decimal.DefaultContext.flags",
    "from datetime import datetime\ndef f(r): return datetime.now()",
    "import functools\n@functools.cache\ndef g(n): return []\ndef f(r): g(1).append(1)",
    "import functools\nf = functools.partial(lambda r, seen: seen.add(1), seen=set())",
    "import functools, json\ns = []\n@functools.wraps(json.loads)\ndef f(r): s.append(1)",
    "def f(r): open('log', 'a').write('')",
    "def f(r): print(r)",
    "def f(r): return hash(r['id'])",
    "def f(r): return defined_later",
    "def f(r): return ADDED_TO_BUILTINS",
]


def test_only_a_transform_that_surely_has_no_state_may_go_to_workers(monkeypatch):
    monkeypatch.setattr("builtins.ADDED_TO_BUILTINS", 1, raising=False)

    def is_stateless(text):
        names = {"__name__": "shapes"}
        exec(text, names)
        return modules_if_stateless(names["f"]) is not None

    assert [text for text in STATELESS + STATEFUL if is_stateless(text)] == STATELESS


def test_rows_reach_a_worker_unchanged():
    for columns in ([], [[]], [[""]], [["a", ""], ["", "\ud800"]], [["a\0b", "c"], ["", ""]]):
        assert pickle.loads(pickle.dumps(TextRows(columns))).columns == columns


@pytest.fixture
def calls(monkeypatch):
    """Gives any job two workers at once, and counts their calls. `kill at` loses one at a call."""
    calls = Counter()

    class Ready(crew.ProcessWorker):
        def submit(self, method, *arguments):
            calls[method] += 1
            if method == "run" and calls["run"] == calls["kill at"]:
                self.stop()
            answer = super().submit(method, *arguments)
            if method == "open":
                answer.result()
            return answer

    monkeypatch.setattr(crew, "ProcessWorker", Ready)
    monkeypatch.setattr(crew, "workers_for", lambda load, most: 2)
    monkeypatch.setattr(crew, "is_worth_sending", lambda work, sending: True)
    monkeypatch.setattr(crew, "_MEASURED_SECONDS", 0)
    return calls


def records():
    lines = [
        json.dumps({"id": f"k{n % 700}", "n": n, "m": {f"a{n // 900}": "=1"}, "text": "x" * 600})
        for n in range(COUNT)
    ]
    lines[3210], lines[2000] = "{broken", ""
    return write("in.jsonl", "\n".join(lines))


SHAPES = """
import os
with open("loads", "a") as log:
    log.write("loaded ")
RUN = os.getpid()

def f(record):
    if record["n"] == 4321:
        raise ValueError("no")
    return [record | {"run": RUN, "copy": n} for n in range(4 if record["n"] > 3000 else 1)]
"""


@pytest.mark.parametrize(
    ("name", "plain", "kill_at"), [("csv", False, 0), ("json", True, 0), ("ion", False, 3)]
)
def test_workers_give_the_same_file_and_rejects(calls, name, plain, kill_at):
    source, shape = records(), Shape(transform=write("shapes.py", SHAPES) + ":f")

    def copy(workers):
        target = Path(f"{workers}.{name}")
        options = {"shape": shape, "format": Format(plain=plain), "pace": Pace(workers=workers)}
        result = dynaferry.copy(source, target, **options)
        rejects = Path(result.rejects_file).read_text().splitlines()
        return target.read_bytes(), [json.loads(line)["line"] for line in rejects]

    expected = copy(1)
    assert not calls
    calls["kill at"] = kill_at
    assert copy(None) == expected
    assert expected[1] == [3211, 4322]
    assert calls["run"] >= (kill_at or 10)
    assert Path("loads").read_text() == "loaded " * 2


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("urllib.parse.uses_relative", ["ftp", "svn"], "c"),
        ("json.JSONEncoder.item_separator", ";", "[1;2]"),
    ],
)
def test_a_changed_standard_library_keeps_a_transform_here(
    calls, monkeypatch, name, value, expected
):
    def shape(record):
        return {"a": json.dumps([1, 2], sort_keys=True), "b": urljoin("http://a/b", "c")}

    source = write("in.csv", "id\n" + "k\n" * COUNT)
    with monkeypatch.context() as changed:
        changed.setattr(name, value)
        items = list(dynaferry.read(source, shape=Shape(transform=shape)))
    assert sum(expected in item.values() for item in items) == COUNT
    assert calls["open"]


def test_a_command_without_workers_takes_one_process():
    with pytest.raises(dynaferry.DynaferryError, match="no-such-job"):
        dynaferry.undo("no-such-job", pace=Pace(workers=1))


def test_workers_give_the_same_inspection(calls):
    source, options = records(), Inspect(all=True, key="id")
    expected = dynaferry.inspect(source, options=options, pace=Pace(workers=1))
    assert not calls
    assert dynaferry.inspect(source, options=options) == expected
    assert calls["run"] > 5


def test_a_counter_and_a_plain_load_stay_in_one_process(calls, db):
    source = write("in.csv", "id\n" + "".join(f"k{n % 10}\n" for n in range(COUNT)))
    numbers = iter(range(COUNT))
    dynaferry.copy(source, "out.jsonl", shape=Shape(transform=lambda r: {"n": next(numbers)}))
    assert next(numbers, None) is None
    dynaferry.copy(source, str(db.create()))
    assert not calls


def test_a_frozen_program_starts_no_workers(calls, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", "/nowhere/python")
    source = write("in.csv", "id\n" + "k\n" * COUNT)
    for workers in (None, 2):
        assert dynaferry.copy(source, f"{workers}.ion", pace=Pace(workers=workers)).read == COUNT
    assert not calls


SCRIPT = """
import multiprocessing, os, dynaferry
print("began", flush=True)
multiprocessing.current_process().daemon = True

def f(record):
    return record | {"pid": os.getpid()}

shape, pace = dynaferry.Shape(transform=f), dynaferry.Pace(workers=2)
print(*(item["pid"] != os.getpid() for item in dynaferry.read("in.csv", shape=shape, pace=pace)))
"""


@pytest.mark.parametrize("how", [["job.py"], ["-c", "import job"]], ids=["script", "module"])
def test_workers_do_not_run_a_script_without_a_guard_again(how):
    write("in.csv", "id\na\n")
    write("job.py", SCRIPT)
    done = subprocess.run([sys.executable, *how], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("began\nTrue\n", "")


def test_chosen_workers_import_only_a_module_that_begins_no_job():
    write("in.csv", "id\na\n")
    function = "def f(record): return {'a': json.dumps([1, 2], sort_keys=True)}\n"
    write("shapes.py", "import json\njson.JSONEncoder.item_separator = ';'\n" + function)
    write("job.py", "import dynaferry\nprint('began')\ndef f(record): return record\n")
    script = """
import job, shapes
from dynaferry import Pace, Shape, read
for one in job, shapes:
    print(*read("in.csv", shape=Shape(transform=one.f), pace=Pace(workers=2)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("began\n{'id': 'a'}\n{'a': '[1;2]'}\n", "")
