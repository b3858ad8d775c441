"""Steps that the tests of live migration share."""

import asyncio
import itertools
import threading
import time
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress

import dynaferry
from dynaferry import aio
from support.command import eventually, job_status
from support.db import item
from support.proxy import Reply, reply

BOTH = "NEW_AND_OLD_IMAGES"
NOW = ("--settle", 0)
_numbers = itertools.count()


def until(running, condition):
    """Wait for the job's status to meet the condition."""
    eventually(lambda: running.process.poll() is not None or condition(job_status()))
    assert running.process.poll() is None, running.err
    return running


def start_following(cli, *arguments):
    return until(cli.start("sync", *arguments), lambda status: status.get("phase") == "Following")


def start_verified(cli, *arguments):
    return until(cli.start("sync", *arguments), lambda status: status.get("verified"))


@contextmanager
def syncing(source, target, **options):
    """Run a sync until the block ends. The block is given its future, once it is following."""
    loop, ended, is_following = asyncio.new_event_loop(), Future(), threading.Event()

    class Watcher(dynaferry.Reporter):
        def progress(self, progress):
            if progress.phase == "Following":
                is_following.set()

    task = loop.create_task(aio.sync(str(source), str(target), reporter=Watcher(), **options))

    def run():
        with closing(loop), suppress(asyncio.CancelledError):
            try:
                ended.set_result(loop.run_until_complete(task))
            except Exception as error:
                ended.set_exception(error)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        eventually(lambda: is_following.is_set() or (ended.done() and ended.result()))
        yield ended
    finally:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(task.cancel)
        thread.join()


def is_on(call, table):
    return f'"{table.name}"'.encode() in call.body


def has(call, id):
    return f'"{id}"'.encode() in call.body


def compares(call, target):
    """Whether this scan of the target is a comparison's, and not a look at its first items."""
    return is_on(call, target) and has(call, "Segment")


def age_streams(proxy):
    """Each stream seems old enough for an export."""

    def older_stream(call):
        answer = call.forward().json
        answer["StreamDescription"]["CreationRequestDateTime"] = time.time() - 600
        # With no checksum, like the emulator's other replies.
        return Reply(reply(answer).body)

    proxy.on("DescribeStream", older_stream)


def lose_writes(proxy, when):
    """Answer these writes as if they had been stored."""
    proxy.on("BatchWriteItem", lambda call: reply({"UnprocessedItems": {}}) if when(call) else None)


def hide_records(proxy):
    """No stream shows a new record, until the list that this gives is cleared."""
    hiding = [True]

    def empty_page(call):
        page = {"Records": [], "NextShardIterator": call.json["ShardIterator"]}
        # With no checksum, like the emulator's other pages.
        return Reply(reply(page).body) if hiding else None

    proxy.on("GetRecords", empty_page)
    return hiding


def hold_reply(proxy, operation, when):
    """A gate for the answer to a call, which has been made by then."""
    answers = {}

    def make(call):
        if when(call):
            answers[id(call)] = call.forward()
        return id(call) in answers

    gate = proxy.gate(operation, make)
    proxy.on(operation, lambda call: answers.pop(id(call), None))
    return gate


def wait_for_a_later_check(proxy, old):
    """Whatever was marked before this has been looked at afterwards."""
    for _ in range(2):
        id = f"later{next(_numbers)}"
        old.put(item(id))
        eventually(
            lambda id=id: any(is_on(c, old) and has(c, id) for c in proxy.made("BatchGetItem"))
        )
