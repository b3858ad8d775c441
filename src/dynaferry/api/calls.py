"""The library calls that run a job. Each makes a `JobSpec`, and hands it to the runner."""

import os
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, cast

from dynaferry.api.passwords import redacted
from dynaferry.base.errors import DynaferryError, before_writing
from dynaferry.base.options import (
    Check,
    Connection,
    Export,
    Follow,
    Format,
    Import,
    Job,
    Mark,
    Pace,
    Read,
    Shape,
    Write,
    non_defaults,
)
from dynaferry.base.reporting import Reporter
from dynaferry.commands.registry import run_job
from dynaferry.model.results import Comparison, Cutover, ExportStatus, ImportSummary, Summary
from dynaferry.runtime.runtime import with_runtime
from dynaferry.spec.addresses import refuse_connection_string
from dynaferry.spec.job import JobSpec


class ArrowStream(Protocol):
    """A data frame, or anything else with the Arrow stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


_Record = Mapping[str, Any]
SourceEnd = str | os.PathLike[str] | Iterable[_Record] | AsyncIterable[_Record] | ArrowStream


@redacted
def copy(
    source: SourceEnd,
    target: str | os.PathLike[str],
    *,
    connection: Connection = Connection(),
    from_connection: Connection | None = None,
    to_connection: Connection | None = None,
    format: Format = Format(),
    read: Read = Read(),
    shape: Shape = Shape(),
    write: Write = Write(),
    pace: Pace = Pace(),
    job: Job = Job(),
    verify: bool = False,
    reporter: Reporter = Reporter(),
) -> Summary:
    """Move every record of `source` into `target`.

    Raises `RefusedError` if nothing was written and `StoppedError` if the job ended part-way.
    Bad records raise nothing: see `Summary.ok`.
    """
    spec = JobSpec(
        command="copy",
        source=source,
        target=os.fspath(target),
        connection=connection,
        from_connection=from_connection,
        to_connection=to_connection,
        format=format,
        read=read,
        shape=shape,
        write=write,
        pace=pace,
        job=job,
        verify=verify,
    )
    return cast(Summary, run_spec(spec, reporter))


@redacted
def update(
    table: str,
    *,
    connection: Connection = Connection(),
    read: Read = Read(),
    shape: Shape = Shape(),
    write: Write = Write(),
    pace: Pace = Pace(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
) -> Summary:
    """Change the items of a live table in place, as `shape` says. It undoes no other write."""
    spec = JobSpec(
        command="update",
        source=_as_end(table),
        target=_as_end(table),
        connection=connection,
        read=read,
        shape=shape,
        write=write,
        pace=pace,
        job=job,
    )
    return cast(Summary, run_spec(spec, reporter))


@redacted
def delete(
    table: str,
    *,
    all: bool = False,
    connection: Connection = Connection(),
    read: Read = Read(),
    shape: Shape = Shape(),
    pace: Pace = Pace(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
) -> Summary:
    """Delete the items that still match `shape.where` when their turn comes, or else `all`."""
    spec = JobSpec(
        command="delete",
        source=_as_end(table),
        target=_as_end(table),
        connection=connection,
        read=read,
        shape=shape,
        write=Write(mode="delete"),
        pace=pace,
        job=job,
        all_items=all,
    )
    return cast(Summary, run_spec(spec, reporter))


@redacted
def undo(
    log: str | os.PathLike[str],
    *,
    connection: Connection = Connection(),
    pace: Pace = Pace(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
) -> Summary:
    """Put back what the job that wrote this log changed. Conflicts count as `rejected`."""
    spec = JobSpec(
        command="undo", source=log, target=os.fspath(log), connection=connection, pace=pace, job=job
    )
    return cast(Summary, run_spec(spec, reporter))


@redacted
def verify(
    source: SourceEnd,
    target: str | os.PathLike[str],
    *,
    connection: Connection = Connection(),
    from_connection: Connection | None = None,
    to_connection: Connection | None = None,
    format: Format = Format(),
    read: Read = Read(),
    shape: Shape = Shape(),
    check: Check = Check(),
    pace: Pace = Pace(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
) -> Comparison:
    """Compare `source`, shaped as a copy would shape it, with `target`. See `Comparison.ok`."""
    spec = JobSpec(
        command="verify",
        source=source,
        target=os.fspath(target),
        connection=connection,
        from_connection=from_connection,
        to_connection=to_connection,
        format=format,
        read=read,
        shape=shape,
        check=check,
        pace=pace,
        job=job,
    )
    return cast(Comparison, run_spec(spec, reporter))


@redacted
def sync(
    source: str,
    target: str,
    *,
    connection: Connection = Connection(),
    from_connection: Connection | None = None,
    to_connection: Connection | None = None,
    follow: Follow = Follow(),
    read: Read = Read(),
    shape: Shape = Shape(),
    write: Write = Write(),
    pace: Pace = Pace(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
) -> Cutover:
    """Keep `target` equal to the shaped `source`. Returns after a cut-over: see `Cutover.safe`."""
    spec = JobSpec(
        command="sync",
        source=source,
        target=target,
        connection=connection,
        from_connection=from_connection,
        to_connection=to_connection,
        follow=follow,
        read=read,
        shape=shape,
        write=write,
        pace=pace,
        job=job,
    )
    return cast(Cutover, run_spec(spec, reporter))


@redacted
def mark(
    table: str,
    *,
    attribute: str = "migrate",
    clear: bool = False,
    connection: Connection = Connection(),
    read: Read = Read(),
    pace: Pace = Pace(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
) -> Summary:
    """Set `attribute` on every item that `read` selects, or with `clear` remove it."""
    spec = JobSpec(
        command="mark",
        source=table,
        target=table,
        connection=connection,
        mark=Mark(attribute=attribute, clear=clear),
        read=read,
        pace=pace,
        job=job,
    )
    return cast(Summary, run_spec(spec, reporter))


@redacted
def export(
    table: str,
    url: str,
    *,
    connection: Connection = Connection(),
    from_connection: Connection | None = None,
    to_connection: Connection | None = None,
    options: Export = Export(),
    read: Read = Read(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
) -> list[ExportStatus]:
    """Export `table` to the S3 prefix `url`. Changes over more than 24 hours take several."""
    spec = JobSpec(
        command="export",
        source=table,
        target=url,
        connection=connection,
        from_connection=from_connection,
        to_connection=to_connection,
        export=options,
        read=read,
        job=job,
    )
    return cast(list[ExportStatus], run_spec(spec, reporter))


@redacted
def import_from_s3(
    url: str,
    table: str,
    *,
    connection: Connection = Connection(),
    options: Import = Import(),
    format: Format = Format(),
    write: Write = Write(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
) -> ImportSummary:
    """Have DynamoDB load the objects under `url`: into a new table, unless it is a bulk put."""
    spec = JobSpec(
        command="import",
        source=url,
        target=table,
        connection=connection,
        importing=options,
        format=format,
        write=write,
        job=job,
    )
    return cast(ImportSummary, run_spec(spec, reporter))


@redacted
def run(
    job_file: str | os.PathLike[str],
    source: SourceEnd | None = None,
    *,
    properties: Sequence[str] = (),
    config_diff: str | os.PathLike[str] | None = None,
    connection: Connection = Connection(),
    from_connection: Connection | None = None,
    to_connection: Connection | None = None,
    format: Format = Format(),
    read: Read = Read(),
    pace: Pace = Pace(),
    job: Job = Job(),
    at_least_once: bool = False,
    reporter: Reporter = Reporter(),
) -> Summary:
    """Run a job written for embulk-output-dynamodb. `source` takes the place of its `in:`.

    `properties` are Java system properties, each as `name=value`. Connection settings win over the
    file's. `config_diff` is the file of Embulk's `-c`.
    """
    # Imported here, so that other jobs do not pay for loading YAML.
    from dynaferry.commands.embulk.config_diff import diff_file_for
    from dynaferry.commands.embulk.job import read_embulk_job

    with before_writing():
        if config_diff == "":
            raise DynaferryError("config_diff is empty. Give a file, or leave it out.")
        given = read_embulk_job(Path(job_file), source, properties)
        diff_file = diff_file_for(config_diff, given.source, source)
    spec = JobSpec(
        command="run",
        source=given.source,
        target=given.target,
        connection=connection,
        from_connection=from_connection,
        to_connection=given.connection.overlaid(connection.overlaid(to_connection)),
        format=format,
        read=read,
        diff_file=diff_file,
        shape=given.shape,
        write=replace(given.write, at_least_once=at_least_once),
        pace=replace(given.pace, **non_defaults(pace)),
        job=replace(Job(max_rejects=0), **non_defaults(job))
        if given.stops_on_invalid_record
        else job,
    )
    return cast(Summary, run_spec(spec, reporter))


def _as_end(table: str) -> str:
    return f"ddb://{table.removeprefix('ddb://')}"


def run_spec(spec: JobSpec, reporter: Reporter) -> object:
    with before_writing():
        refuse_connection_string(spec.source)
        refuse_connection_string(spec.target)
    if spec.has_many_tables:
        from dynaferry.commands.multi_table.steps import run_many

        return with_runtime(partial(run_many, spec), reporter)
    return with_runtime(partial(run_job, spec), reporter)
