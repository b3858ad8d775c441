"""One file, on this machine or on S3, as a target."""

import asyncio
from typing import Self

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.files.sink import FileSink, refuse_existing
from dynaferry.connectors.sink import Sink
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.targets.paths import PathTarget
from dynaferry.spec.addresses import Address, could_name_table
from dynaferry.state.locks import only_writer_of


class FileTarget(PathTarget):
    """A file that appears once it is whole, and replaces another only with `--overwrite`."""

    options = frozenset({"overwrite"})

    @classmethod
    async def find(cls, address: Address, job: JobContext) -> Self:
        if could_name_table(address.given) and not job.spec.format.to_format:
            raise DynaferryError(
                f"{address} is neither a table nor a file of a known format. For a table: "
                f"dynaferry copy {job.spec.source_address} ddb://{address}. For a backup folder, "
                f"write {address}/."
            )
        return cls(address, job)

    async def check(self) -> None:
        overwrite = self.job.spec.format.overwrite
        await asyncio.to_thread(refuse_existing, self.store, self.path, overwrite)
        await self.check_writable(self.path)

    async def open_sink(self) -> Sink:
        self.job.resources.enter_context(only_writer_of(self.identity.location))
        await (self.check_writable(self.path) if self.may_have_written else self.check())
        return FileSink(self.store, self.format, self.output, self.state)
