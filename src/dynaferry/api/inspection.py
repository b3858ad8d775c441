"""`inspect`: what a source holds."""

from typing import cast

from dynaferry.api.calls import SourceEnd, run_spec
from dynaferry.api.passwords import redacted
from dynaferry.base.options import Connection, Format, Inspect, Pace, Read, Shape
from dynaferry.base.reporting import Reporter
from dynaferry.commands.inspect.findings import Inspection
from dynaferry.spec.job import JobSpec


@redacted
def inspect(
    source: SourceEnd,
    *,
    connection: Connection = Connection(),
    options: Inspect = Inspect(),
    format: Format = Format(),
    read: Read = Read(),
    shape: Shape = Shape(),
    pace: Pace = Pace(),
    reporter: Reporter = Reporter(),
) -> Inspection:
    """What `source` holds, judged by a sample or by all of it. It writes nothing."""
    spec = JobSpec(
        command="inspect",
        source=source,
        target="",
        connection=connection,
        inspect=options,
        format=format,
        read=read,
        shape=shape,
        pace=pace,
    )
    return cast(Inspection, run_spec(spec, reporter))
