"""The `query` call, which runs SQL over any source."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Any, Unpack

from dynaferry.api.calls import SourceLike
from dynaferry.api.keywords import ShapeKeywords, with_keywords
from dynaferry.api.passwords import redacted
from dynaferry.api.reading.stream import JobStream, blocks_of
from dynaferry.base.errors import before_writing
from dynaferry.base.extras import needs_extra
from dynaferry.base.options import Connection, Format, Pace, Read, Shape
from dynaferry.base.redaction import Redactor
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.results import Summary
from dynaferry.spec.addresses import refuse_connection_string
from dynaferry.spec.job import JobSpec
from dynaferry.state.opening import working_folder


@redacted
def query(
    source: SourceLike,
    sql: str,
    *,
    connection: Connection = Connection(),
    format: Format = Format(),
    read: Read = Read(),
    shape: Shape = Shape(),
    pace: Pace = Pace(),
    reporter: Reporter = Reporter(),
    **shaping: Unpack[ShapeKeywords],
) -> Any:
    """Run a SELECT in DuckDB over the items of `source`, and return a `pyarrow.Table`.

    `source` is anything that `copy` can read. The SQL calls it `items`, or by the name of its table
    or file. All of it is read, unless `where=` narrows that. This needs the `query` extra.

    A record that cannot be read or shaped raises an error, as the answer would lack it.
    """
    shape = with_keywords("query", shape, shaping)
    groups: dict[str, Any] = {"format": format, "read": read, "shape": shape, "pace": pace}
    with answering(source, sql, reporter, connection=connection, **groups) as (rows, _):
        return rows.read_all()


@contextmanager
def answering(
    source: SourceLike, sql: str, reporter: Reporter, **groups: Any
) -> Iterator[tuple[Any, Summary]]:
    """Give a reader of the answer's record batches, and the counts of what was read for it."""
    with before_writing(writes=False):
        refuse_connection_string(source)
        spec = JobSpec(command="query", source=source, target="", **groups)
        with needs_extra("query", "query"):
            from dynaferry.commands.query.database import load, open_database, run
            from dynaferry.commands.query.statement import Statement

        with working_folder() as folder, open_database(folder) as database:
            statement, summaries = Statement.parse(sql, database), list[Summary]()

            class Items(JobStream):
                """Checks the statement against its source before any item is read."""

                # As text, 9 would be larger than 10.
                needs_numbers = True
                bad_record_advice = "Fix it, as an answer without it could be wrong."
                unmatched_advice = "Check its spelling."

                def check_source(self, name: str) -> None:
                    statement.check_tables(name, spec.source_address)
                    self.source_name = name

            stream = Items(spec, True, reporter, Redactor([source]), summaries.append)
            with closing(blocks_of(stream)) as blocks:
                # The keys are known only once the source is open.
                first = list(islice(blocks, 1))
                names = [*{n for block in first for item in block for n in raw_attributes(item)}]
                keys = list(stream.key_types)
                load(database, chain(first, blocks), statement, names, keys, reporter)
            reporter.progress(Progress("Running the SQL", summaries[0].read))
            yield run(database, sql, stream.source_name, names), summaries[0]
