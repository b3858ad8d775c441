"""Blocks that are parsed on threads give what one thread gives, block after block."""

import errno
import random
import threading

import msgspec
import pytest

from dynaferry.base import threads
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.files.parsed_spool import ParsedSpool
from dynaferry.formats.arrow.parsing import Observer, observe


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 4)


def test_results_keep_their_order_and_few_inputs_are_read_ahead():
    read, fourth_is_done = [], threading.Event()

    def inputs():
        for number in range(20):
            read.append(number)
            yield number

    def work(number):
        if number == 3:
            fourth_is_done.set()
        assert fourth_is_done.wait(30)
        return 1 / (10 - number)

    results = threads.map_on_threads(work, inputs())
    for number in range(10):
        assert next(results) == 1 / (10 - number)
        assert len(read) == number + 5
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("failing", [1, 4])
def test_nothing_is_written_behind_a_write_that_failed(failing):
    written = []

    def write(number):
        written.append(number)
        return 1 / (failing - number)

    with pytest.raises(ZeroDivisionError):
        threads.write_behind(write, range(5))
    assert written == list(range(failing + 1))


def changing_blocks():
    """Now and then an item brings a new attribute, a new type or a map of endless names."""
    chance = random.Random(1)
    for number in range(60):
        items = [{"id": {"S": f"{number} {n}"}, "n": {"N": f"{n}.{number}"}} for n in range(20)]
        many = {"M": {f"{number} {n}": {"BOOL": True} for n in range(120)}}
        news = [{f"new{number}": {"S": "x"}}, {"n": {"S": "x"}}, {"many": many}]
        items[-1] |= chance.choice(news + [{}] * 9)
        yield list(map(msgspec.json.encode, items))


def test_parsing_ahead_gives_the_same_bytes_as_waiting_for_each_block():
    ahead, waited = [], []
    observer = Observer(waited.append)
    for block in changing_blocks():
        observer.add(block)
        observer.finish()
    observer.close()
    assert observe(changing_blocks(), ahead.append) == observer.finish()
    assert ahead == waited
    assert observer.finish().count == 1200


def test_a_spool_resumes_at_a_checkpoint_and_gives_none_after_a_lost_block(tmp_path, monkeypatch):
    def add(spool, numbers):
        for n in numbers:
            spool.add([b'{"id":{"N":"%d"},"text":{"S":"%b"}}' % (n, b"x" * 300_000)])

    def no_space(file, data):
        raise OSError(errno.ENOSPC, "No space")

    spool = ParsedSpool(tmp_path / "spool", 0)
    add(spool, range(30))
    length = spool.sync()
    with monkeypatch.context() as patch:
        patch.setattr("os.write", no_space)
        with pytest.raises(DynaferryError):
            add(spool, range(30, 100))
    spool.close()
    with pytest.raises(DynaferryError, match="No space"):
        spool.sync()

    spool = ParsedSpool(tmp_path / "spool", length)
    add(spool, range(30, 40))
    items = [
        item
        for block in spool.blocks()
        for item in (
            block.batch.to_pylist() if block.batch else map(msgspec.json.decode, block.rest)
        )
    ]
    spool.close()
    assert [int(item["id"]["N"]) for item in items] == list(range(40))
