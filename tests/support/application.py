"""An application that keeps writing to a table."""

import random
import threading
from contextlib import contextmanager

from support.db import item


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

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield made
    finally:
        stop.set()
        thread.join()
    assert made
