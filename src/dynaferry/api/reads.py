"""The `read` call, which gives the items of any source to Python."""

from typing import Unpack

from dynaferry.api.calls import SourceLike
from dynaferry.api.keywords import ShapeKeywords, with_keywords
from dynaferry.api.passwords import redacted
from dynaferry.api.reading.result import Reading
from dynaferry.base.errors import before_writing
from dynaferry.base.options import Connection, Format, Pace, Read, Shape
from dynaferry.base.reporting import Reporter
from dynaferry.spec.addresses import refuse_connection_string
from dynaferry.spec.job import JobSpec


@redacted
def read(
    source: SourceLike,
    *,
    connection: Connection = Connection(),
    format: Format = Format(),
    read: Read = Read(),
    shape: Shape = Shape(),
    pace: Pace = Pace(),
    strict: bool = True,
    reporter: Reporter = Reporter(),
    **shaping: Unpack[ShapeKeywords],
) -> Reading:
    """Return the items of `source`, to loop over or to turn into a data frame.

    `source` is anything that `copy` can read. Nothing is read until you loop over the result, or
    call its `to_pandas`, `to_arrow` or `to_polars`. A loop gives dicts, with numbers as `Decimal`.
    The fields of `Shape` can be given as keywords, such as `where=` and `select=`.

    A record that cannot be read or shaped raises an error. With `strict=False`, it is only counted,
    in `Reading.summary`. An error is a `RefusedError` before the first item, and a `StoppedError`
    after it.
    """
    with before_writing(writes=False):
        refuse_connection_string(source)
    spec = JobSpec(
        command="read",
        source=source,
        target="",
        connection=connection,
        format=format,
        read=read,
        shape=with_keywords("read", shape, shaping),
        pace=pace,
    )
    return Reading(spec, strict, reporter)
