"""A library call works in any program, and leaves that program's interpreter alone."""

import asyncio
import gc
import subprocess
import sys
import threading

import pandas as pd
import pytest

import dynaferry
from dynaferry import Shape, aio
from dynaferry.base import concurrency
from support.command import eventually, rows_csv


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=50).stdout


def test_first_calls_at_once_leave_no_thread_and_a_forked_child_can_call_too(db):
    script = """
import asyncio, os, sys, threading
import dynaferry

def rows(name):
    all_here.wait()
    yield {"id": name}

async def main():
    await asyncio.gather(*(dynaferry.aio.copy(rows(name), sys.argv[1]) for name in "abcd"))

all_here = threading.Barrier(4)
asyncio.run(main())
for thread in set(threading.enumerate()) - {threading.main_thread()}:
    thread.join(10)
    assert not thread.is_alive()
if os.fork() == 0:
    dynaferry.copy([{"id": "child"}], sys.argv[1])
else:
    assert os.wait()[1] == 0
    dynaferry.copy([{"id": "parent"}], sys.argv[1])
"""
    python(script, table := db.create())
    assert len(table.items()) == 6


def test_a_child_that_is_forked_during_another_threads_call_is_told_to_spawn():
    script = """
import os, threading
import dynaferry

def rows():
    inside.set()
    forked.wait()
    yield {"id": "a"}

inside, forked = threading.Event(), threading.Event()
reading = dynaferry.read([{"id": "b"}])
threading.Thread(target=dynaferry.copy, args=(rows(), "a.jsonl")).start()
inside.wait()
if os.fork() == 0:
    for call in ('dynaferry.copy([], "b.jsonl")', "dynaferry.jobs()", "list(reading)"):
        try:
            eval(call)
        except dynaferry.RefusedError as error:
            print("spawn" in str(error), flush=True)
    os._exit(0)
forked.set()
os.wait()
print(len(list(reading)))
"""
    assert python(script).split() == ["True", "True", "True", "1"]


def test_a_call_needs_no_private_function_of_python(db):
    script = """
import concurrent.futures.thread, ctypes, sys, threading
del threading._register_atexit, ctypes.pythonapi
import dynaferry
print(dynaferry.copy([{"id": "a"}], sys.argv[1]).written)
"""
    assert python(script, db.create()) == "1\n"


def test_frames_do_not_pause_the_garbage_collector(monkeypatch):
    pauses = []
    monkeypatch.setattr(gc, "disable", lambda: pauses.append(True))
    assert len(dynaferry.read(pd.DataFrame({"id": ["a", "b"]})).to_pandas()) == 2
    assert not pauses


def test_an_abandoned_transform_finishes_its_record_and_gets_no_other(monkeypatch):
    monkeypatch.setattr(concurrency, "_TRANSFORM_GRACE_SECONDS", 0)
    reached, released, finished, threads = threading.Event(), threading.Event(), [], []

    def hang(row):
        threads.append(threading.current_thread())
        reached.set()
        released.wait(30)
        finished.append(row["n"])
        return row

    async def main():
        task = asyncio.create_task(aio.copy(rows_csv(5), "out.jsonl", shape=Shape(transform=hang)))
        await asyncio.to_thread(reached.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    released.set()
    eventually(lambda: not threads[0].is_alive())
    assert finished == ["0"]
