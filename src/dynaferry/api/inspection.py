"""The `inspect` call, which describes what a source holds."""

from typing import Unpack, cast

from dynaferry.api.calls import SourceLike, run_spec
from dynaferry.api.keywords import ShapeKeywords, with_keywords
from dynaferry.api.passwords import redacted
from dynaferry.base.options import Connection, Format, Inspect, Pace, Read, Shape
from dynaferry.base.reporting import Reporter
from dynaferry.commands.inspect.findings import Inspection
from dynaferry.spec.job import JobSpec


@redacted
def inspect(
    source: SourceLike,
    *,
    connection: Connection = Connection(),
    options: Inspect = Inspect(),
    format: Format = Format(),
    read: Read = Read(),
    shape: Shape = Shape(),
    pace: Pace = Pace(),
    reporter: Reporter = Reporter(),
    **shaping: Unpack[ShapeKeywords],
) -> Inspection:
    """Describe the keys, attributes, types and sizes of the items in `source`.

    `source` is anything that `copy` can read. `options` says whether a sample is read or the whole
    source. The call writes nothing.
    """
    spec = JobSpec(
        command="inspect",
        source=source,
        target="",
        connection=connection,
        inspect=options,
        format=format,
        read=read,
        shape=with_keywords("inspect", shape, shaping),
        pace=pace,
    )
    return cast(Inspection, run_spec(spec, reporter))
