"""The result of `aio.read`."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from typing import Any, Self

from dynaferry.api.reading.result import Reading
from dynaferry.base.async_calls import CallThread, awaited
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import Source, SourceRequest
from dynaferry.model.codec.to_plain import plain_items
from dynaferry.model.results import Summary
from dynaferry.runtime.runtime import Runtime


class AsyncReading:
    """The items of a source, for use with `async for`.

    It behaves as `Reading` does, except that its `to_*` methods are awaited. Use it in an `async
    with` block to wait until the read has stopped.
    """

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def __repr__(self) -> str:
        return repr(self._reading).replace("Reading", "AsyncReading", 1)

    @property
    def summary(self) -> Summary | None:
        """The counts of the last read, or `None` until a read has reached its end."""
        return self._reading.summary

    @property
    def runs_once(self) -> bool:
        return self._reading.runs_once

    async def __aiter__(self) -> AsyncGenerator[dict[str, Any], None]:
        stream, thread = self._reading.stream(), CallThread()
        try:
            while items := await thread.call(lambda: plain_items(stream.next_block())):
                for item in items:
                    yield item
        finally:
            await thread.close()

    async def to_pandas(self) -> Any:
        """Read the source into a `pandas.DataFrame`, as `Reading.to_pandas` does."""
        return await awaited(self._reading.to_pandas)

    async def to_arrow(self) -> Any:
        """Read the source into a `pyarrow.Table`, as `Reading.to_arrow` does."""
        return await awaited(self._reading.to_arrow)

    async def to_polars(self) -> Any:
        """Read the source into a `polars.DataFrame`, as `Reading.to_polars` does."""
        return await awaited(self._reading.to_polars)

    async def aclose(self) -> None:
        """Stop any loop that is under way, and remove the items that are kept on disk."""
        await awaited(self._reading.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.aclose()

    def open_source(
        self, request: SourceRequest, runtime: Runtime, reporter: Reporter
    ) -> AbstractAsyncContextManager[Source]:
        return self._reading.open_source(request, runtime, reporter)
