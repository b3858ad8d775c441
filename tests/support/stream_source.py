"""Opens the stream of a test's table as a source."""

from contextlib import asynccontextmanager, closing
from pathlib import Path

from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.connectors.dynamodb.streams.spool import StreamSpool
from dynaferry.spec.addresses import Address


@asynccontextmanager
async def stream_of(table, runtime):
    """Each source opened in a test has the same spool, as each run of a job does."""
    found = await runtime.table(Address.parse(str(table)).table())
    client = await runtime.client(found.address, "dynamodbstreams")
    with closing(StreamSpool(Path("spool.db"))) as spool:
        arn = found.description["LatestStreamArn"]
        yield StreamSource(table=found, client=client, arn=arn, spool=spool)
