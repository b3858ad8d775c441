"""A catalog of one table, whose requests can be lost or can land late."""

import asyncio
import os
import uuid
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

from pyiceberg import exceptions
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata

from dynaferry.aws.storage.local import LocalStore
from dynaferry.connectors.iceberg import catalogs, compaction, expiry
from dynaferry.connectors.iceberg.file_io import StoreFileIO
from simulation.faults import Fate

URL = "iceberg://simulated/lake.shop"
# The path is relative, because the order of a set of paths must not depend on the temporary folder.
_LOCATION = "lake"
# A commit lands at most this long after it was sent.
LANDING_SECONDS = 10
_REFUSALS = exceptions.CommitFailedException, exceptions.TableAlreadyExistsError, ValueError


class Catalog:
    """Has the calls that dynaferry makes. The table's files are in the work folder."""

    def __init__(self, world):
        self._world, self._metadata, self._location = world, None, None
        age = world.chance.choice([None, 5_000, 20_000])
        self._defaults = {expiry.MAX_AGE: str(age)} if age else {}
        self._file_bytes = world.chance.choice([1, compaction.FILE_BYTES, 1 << 20, 1 << 20])
        # Each is called after every commit, with the process that sent it, if it is a job's.
        self.watchers = []
        self.has_answered = set()

    @contextmanager
    def serving(self):
        async def call(link, work):
            return await asyncio.get_running_loop().run_in_executor(None, link.retrying, work)

        with (
            mock.patch.dict(os.environ, PYICEBERG_CATALOG__SIMULATED__URI="simulated://"),
            mock.patch.object(catalogs, "load_catalog", return_value=self),
            mock.patch.object(catalogs.CatalogLink, "call", call),
            mock.patch.object(StoreFileIO, "place_of", lambda io, path: (LocalStore(), path)),
            mock.patch.object(compaction, "FILE_BYTES", self._file_bytes),
        ):
            yield

    @property
    def table(self):
        if self._metadata is None:
            return None
        return Table(("lake", "shop"), self._metadata, self._location, StoreFileIO({}), self)

    def namespace_exists(self, namespace):
        return True

    def load_table(self, identifier):
        table = self._request("load", lambda: self.table)
        self.has_answered.add(self._world.threads.process)
        if table is None:
            raise exceptions.NoSuchTableError(identifier)
        return table

    def create_table(self, identifier, schema, location, properties):
        def create():
            if self._metadata:
                raise exceptions.TableAlreadyExistsError(identifier)
            layout = UNPARTITIONED_PARTITION_SPEC, UNSORTED_SORT_ORDER
            self._store(new_table_metadata(schema, *layout, _LOCATION, self._defaults | properties))

        self._request("creation", create)

    def commit_table(self, table, requirements, updates):
        sender = self._world.threads.process
        return self._request("commit", partial(self.apply, updates, requirements, sender))

    def apply(self, updates, requirements=(), sender=None):
        for requirement in requirements:
            requirement.validate(self._metadata)
        self._store(update_table_metadata(self._metadata, updates, False, self._location))
        for watcher in self.watchers:
            watcher(sender)
        return CommitTableResponse(metadata=self._metadata, metadata_location=self._location)

    def _store(self, metadata):
        # PyIceberg has read the real clock.
        now = int(self._world.clock.time() * 1000)
        self._metadata = metadata.model_copy(update={"last_updated_ms": now})
        self._location = f"{_LOCATION}/metadata/{uuid.uuid4().hex}.metadata.json"
        Path(self._location).parent.mkdir(parents=True, exist_ok=True)
        # No job reads this file, but a job may remove it.
        Path(self._location).touch()

    def _request(self, name, work):
        world, process, answers = self._world, self._world.threads.process, []
        process.step(f"send {name}")
        if process.dead:
            raise asyncio.CancelledError
        there, back = (world.timing.uniform(0, world.latency) for _ in range(2))
        fate = Fate(lands_after=there, answered_after=there + back)
        fault = world.faults.strike_catalog_request(fate, is_write=name != "load")
        if fault:
            world.log(f"{fault} strikes a {name} by {process}")

        def land():
            try:
                answers.append(work())
            except _REFUSALS as error:
                world.log(f"the catalog refuses a {name} by {process}")
                answers.append(error)

        if fate.lands_after is not None:
            world.clock.call_later(fate.lands_after, land)
        world.threads.wait(fate.answered_after)
        process.step(f"answer to {name}")
        if fate.outcome:
            raise exceptions.CommitStateUnknownException("the connection is lost")
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers[0]
