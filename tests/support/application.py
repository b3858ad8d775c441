"""An application that keeps writing to a table."""

import random
import threading
from collections import Counter
from contextlib import contextmanager
from itertools import cycle

from support.db import item


@contextmanager
def in_background(work, stop):
    """Runs `work` on a thread during the block. It must return once `stop` is set."""
    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def writing_to(table, keys, seed=0):
    chance, stop = random.Random(seed), threading.Event()
    made = []

    def work():
        while not stop.wait(0.01):
            key = f"k{chance.randrange(keys)}"
            if chance.random() < 0.3:
                table.call("DeleteItem", Key=item(key))
            else:
                table.put(item(key, n=chance.randrange(10**6), raw={"L": [{"B": "AP8="}]}))
            made.append(key)

    with in_background(work, stop):
        yield made
    assert made


@contextmanager
def counting_in(table, keys):
    """Adds 1 to `n` of one item after another. Gives how much it has added to each."""
    stop, added = threading.Event(), Counter()

    def work():
        for key in cycle(f"k{n}" for n in range(keys)):
            if stop.wait(0.005):
                return
            one = {"ExpressionAttributeValues": {":one": {"N": "1"}}}
            table.call("UpdateItem", Key=item(key), UpdateExpression="ADD n :one", **one)
            added[key] += 1

    with in_background(work, stop):
        yield added


def before_first(proxy, operation, table, id, new):
    """Puts an item, or deletes it for `None`, just before the job's first such write to it."""
    waiting = [id]

    def get_in_first(call):
        if waiting and f'{{"S":"{id}"}}'.encode() in call.body:
            waiting.clear()
            table.put(new) if new else table.call("DeleteItem", Key=item(id))

    proxy.on(operation, get_in_first)
