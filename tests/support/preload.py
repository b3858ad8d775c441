"""Imports what commands need, once, in the server that `support.forking` forks them from."""

import gc
import importlib
import pkgutil
from contextlib import suppress

import dynaferry
from support import botocore_caches

# An ordinary command imports none of these, and their libraries are slow to load.
_LEFT_OUT = {"__main__", "aws_lambda", "demo", "pandas_frames", "pandas_rows"}
# Without xdist, multiprocessing imports pytest in each child, as the main module.
_OTHERS = ("encodings.idna", "importlib.resources", "pytest", "uvloop")
_DRIVERS = ("support.forking", "support.sink_driver", "support.source_reader")

_modules = [module.name for module in pkgutil.walk_packages(dynaferry.__path__, "dynaferry.")]
for _name in (*_modules, *_OTHERS, *_DRIVERS):
    if _LEFT_OUT.isdisjoint(_name.split(".")) and "iceberg" not in _name:
        # An extra may not be installed.
        with suppress(ImportError):
            importlib.import_module(_name)

botocore_caches.share()
botocore_caches.fill()

# Otherwise the garbage collector of each child would touch, and so copy, all of this memory.
gc.freeze()
