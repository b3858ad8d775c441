import asyncio
import inspect
import itertools
import threading

import pytest

import dynaferry
from dynaferry import Job, Pace, RefusedError, Shape, StoppedError, aio
from dynaferry.base import async_calls
from support.command import eventually, read_lines, rows_csv
from support.db import numbered

on_dynalite = pytest.mark.parametrize("db", ["dynalite"], indirect=True)


async def cancelled(call, reached):
    task = asyncio.create_task(call)
    await asyncio.to_thread(reached)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_every_call_has_an_async_form_with_its_signature():
    for name in filter(str.islower, dir(dynaferry)):
        blocking, awaited = getattr(dynaferry, name), getattr(aio, name)
        assert inspect.signature(awaited) == inspect.signature(blocking)
        assert inspect.iscoroutinefunction(awaited) == (name not in ("read", "changes"))


@on_dynalite
def test_a_cancelled_job_has_stopped_and_can_be_resumed(db, proxy):
    table, source = db.create(capacity=(2, 3)), rows_csv(30)
    gate = proxy.gate("BatchWriteItem", lambda call: call.number > 1)
    pace = Pace(raise_wcu=500)

    async def main():
        await cancelled(aio.copy(source, str(table), pace=pace), gate.wait)
        assert table.capacity() == [(2, 3)]
        assert [job["running"] for job in dynaferry.jobs().jobs] == [False]
        proxy.heal()
        return await aio.copy(source, str(table), pace=pace, job=Job(resume=True))

    assert asyncio.run(main()).written == len(table.items()) == 30


@pytest.mark.parametrize("hung", ["transform", "iterable"])
def test_hung_code_blocks_neither_the_loop_nor_a_cancel(hung):
    reached, released = threading.Event(), threading.Event()

    def hang(row):
        reached.set()
        released.wait(60)
        return row

    rows = [{"id": "a"}]
    source, shape = (
        (rows, Shape(transform=hang)) if hung == "transform" else (map(hang, rows), None)
    )
    asyncio.run(cancelled(aio.copy(source, "out.jsonl", shape=shape or Shape()), reached.wait))
    assert not any(job["running"] for job in dynaferry.jobs().jobs)
    released.set()


@on_dynalite
def test_a_second_cancel_does_not_wait_for_ever(db, proxy, monkeypatch, nothing_left):
    monkeypatch.setattr(async_calls, "_SECOND_CANCEL_SECONDS", 0.05)
    table = db.create(capacity=(2, 3))
    scanning = proxy.gate("Scan", lambda call: call.number > 1)
    restoring = proxy.gate("UpdateTable", lambda call: call.number > 1)

    async def main():
        task = asyncio.create_task(aio.read(str(table), pace=Pace(raise_rcu=50)).to_pandas())
        for gate in (scanning, restoring):
            await asyncio.to_thread(gate.wait)
            assert not task.done()
            task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
    scanning.open(drop=True)
    restoring.open()
    eventually(lambda: not dynaferry.jobs().jobs)
    assert table.capacity() == [(2, 3)]


@pytest.mark.parametrize("count", [0, 1000, 2500])
def test_an_async_iterable_is_advanced_in_one_task_on_the_callers_loop(count):
    places = set()

    async def rows():
        row = {}
        for row["id"] in range(count):
            places.add((asyncio.get_running_loop(), asyncio.current_task()))
            yield row

    async def main():
        summary = await aio.copy(rows(), "out.jsonl", format=dynaferry.Format(plain=True))
        assert [loop for loop, _ in places] == [asyncio.get_running_loop()][:count]
        return summary

    assert asyncio.run(main()).written == count
    assert [line["id"] for line in read_lines("out.jsonl")] == list(range(count))


@pytest.mark.parametrize("end", ["limit", "timeout", "error"])
def test_an_async_iterable_is_held_back_and_closed(end):
    made, closed = itertools.count(), []

    async def main():
        timeout = asyncio.timeout(None)

        async def rows():
            try:
                while (n := next(made)) < 1500 or end == "limit":
                    yield {"id": n}
                if end == "error":
                    raise ValueError("the cursor broke")
                timeout.reschedule(0)
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0)
                closed.append(True)

        source = rows()
        try:
            async with timeout:
                await aio.copy(source, "out.jsonl", shape=Shape(limit=1600))
        finally:
            assert closed

    if end == "limit":
        asyncio.run(main())
    else:
        with pytest.raises(TimeoutError if end == "timeout" else StoppedError):
            asyncio.run(main())
    assert next(made) < 3000


def test_a_blocking_call_refuses_an_async_iterable():
    async def rows():
        yield {}

    with pytest.raises(RefusedError, match=r"dynaferry\.aio"):
        dynaferry.copy(rows(), "out.jsonl")


def test_calls_run_at_once():
    all_here = threading.Barrier(8, timeout=30)

    def rows():
        all_here.wait()
        yield {"id": "a"}

    async def main():
        return await asyncio.gather(*(aio.copy(rows(), f"{n}.jsonl") for n in range(8)))

    assert [summary.written for summary in asyncio.run(main())] == [1] * 8


def test_reading(db, nothing_left):
    source, target = db.create(items=numbered(5)), db.create()

    async def endless():
        for n in itertools.count():
            yield {"id": n}

    async def main():
        result = aio.read(str(source), where="n < 3")
        assert sorted([one["n"] async for one in result]) == [0, 1, 2]
        assert (await aio.copy(result, str(target))).written == result.summary.written == 3
        for convert in (result.to_pandas, result.to_arrow, result.to_polars):
            assert len(await convert()) == 3
        async with aio.read(endless()) as result:
            async for _ in result:
                break
        assert not dynaferry.jobs().jobs
        async for _ in aio.read(endless()):
            break

    asyncio.run(main())
    eventually(lambda: not dynaferry.jobs().jobs, 5)
    nothing_left()


def test_a_password_is_never_shown():
    with pytest.raises(RefusedError) as caught:
        asyncio.run(aio.copy("mongodb://me:hunter2@127.0.0.1/db", "out.jsonl"))
    assert "hunter2" not in str(caught.value)
