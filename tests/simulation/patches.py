"""What makes the product repeatable, and makes a little data behave like a lot."""

import importlib
import json
import pkgutil
import random
import secrets
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from unittest import mock

import dynaferry
from dynaferry.base.concurrency import CallQueue
from dynaferry.connectors.dynamodb.streams.follower import Follower
from dynaferry.spec.identity import digest_of

_NOT_NEEDED = (
    "__main__",
    "cli",
    "demo",
    "embulk",
    "ray_actors",
    "mysql",
    "postgresql",
    "parquet",
    "aws_lambda",
)


def import_product():
    """Beforehand, or the first schedule to import a module would not run like the later ones."""
    for module in pkgutil.walk_packages(dynaferry.__path__, "dynaferry."):
        if not any(word in module.name for word in _NOT_NEEDED):
            importlib.import_module(module.name)


@contextmanager
def repeatable(clock, chance, root):
    def block(seconds):
        # Never no time at all, or a wait for a deadline could miss it by a rounding error forever.
        clock.now += max(seconds, 1e-6)

    def new_uuid():
        return uuid.UUID(int=chance.getrandbits(128))

    def digest_without_root(*parts):
        # Jobs are listed in the order of their ids, which must not depend on the temporary folder.
        return digest_of(json.dumps(parts, sort_keys=True).replace(str(root), ""))

    random.seed(chance.random())
    times = {
        "time": clock.time,
        "time_ns": lambda: int(clock.time() * 1e9),
        "monotonic": lambda: clock.now,
        "perf_counter": lambda: clock.now,
        "sleep": block,
    }
    with (
        mock.patch.multiple(time, **times),
        constants(digest_of=digest_without_root),
        # Loading a transform adds its folder.
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(uuid, "uuid4", new_uuid),
        mock.patch.multiple(
            secrets,
            token_bytes=chance.randbytes,
            randbelow=chance.randrange,
            randbits=chance.getrandbits,
        ),
        mock.patch.object(Follower.__init__, "__defaults__", (clock.time,)),
        # A reader's thread would close its generator at a moment that no seed decides.
        mock.patch.multiple(CallQueue, submit=lambda queue, call: call(), serve=lambda queue: None),
    ):
        yield


@contextmanager
def constants(**values):
    """Replace each constant in every module of the product that has it."""
    modules = [module for name, module in sys.modules.items() if name.startswith("dynaferry.")]
    with ExitStack() as stack:
        for name, value in values.items():
            holders = [module for module in modules if name in vars(module)]
            if not holders:
                raise LookupError(f"No module of dynaferry has the constant {name} any more.")
            for module in holders:
                stack.enter_context(mock.patch.object(module, name, value))
        yield
