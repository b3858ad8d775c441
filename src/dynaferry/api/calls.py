"""The library calls that run a job. Each builds a `JobSpec` and passes it to the runner."""

import os
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Unpack, cast

from dynaferry.api.keywords import ShapeKeywords, with_keywords
from dynaferry.api.passwords import redacted
from dynaferry.base.errors import DynaferryError, RefusedError, before_writing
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
    Rewind,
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
from dynaferry.spec.times import time_text
from dynaferry.spec.values import check_path, refuse_broken_url


class ArrowStream(Protocol):
    """A data frame, or anything else with the Arrow stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


_Record = Mapping[str, Any]
SourceLike = str | os.PathLike[str] | Iterable[_Record] | AsyncIterable[_Record] | ArrowStream


@redacted
def copy(
    source: SourceLike,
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
    **shaping: Unpack[ShapeKeywords],
) -> Summary:
    """Copy the records of `source` into `target`, and return the counts.

    `source` is a table (`ddb://NAME`), a file or folder on this machine or on S3, a database URL,
    an iterable of dicts, or a data frame. `target` is a table, a file or a folder. The fields of
    `Format`, `Read`, `Shape` and the other groups are the command-line options. Those of `Shape`
    can also be given as keywords, such as `where=`. `from_connection` and `to_connection` override
    `connection` for the source and the target. With `verify=True`, the target is compared with
    the source afterwards.

    Rejected records raise no exception, so check the result's `ok`. The call raises `RefusedError`
    if the job was refused before it wrote anything, and `StoppedError` if it stopped part-way.
    """
    spec = JobSpec(
        command="copy",
        source=source,
        target=cast(str, target),
        connection=connection,
        from_connection=from_connection,
        to_connection=to_connection,
        format=format,
        read=read,
        shape=with_keywords("copy", shape, shaping),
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
    **shaping: Unpack[ShapeKeywords],
) -> Summary:
    """Change the items of a table, or of a pattern of tables, in place, and return the counts.

    The table may be in use: the job never undoes a write that another client makes meanwhile. To be
    able to reverse the change with `undo`, give `job=Job(undo_log=PATH)`.

    Check the result's `ok`. The call raises `RefusedError` and `StoppedError` as `copy` does.
    """
    spec = JobSpec(
        command="update",
        source=_table_url(table),
        target=_table_url(table),
        connection=connection,
        read=read,
        shape=with_keywords("update", shape, shaping),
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
    **shaping: Unpack[ShapeKeywords],
) -> Summary:
    """Delete the items that match `where` from a table or a pattern of them. Return the counts.

    An item is deleted only if it still matches at the moment of the delete. To delete every item,
    give `all=True`. To be able to put the items back with `undo`, give `job=Job(undo_log=PATH)`.
    The job calls `reporter.confirm` before it deletes, and the default reporter agrees.

    Check the result's `ok`. The call raises `RefusedError` and `StoppedError` as `copy` does.
    """
    spec = JobSpec(
        command="delete",
        source=_table_url(table),
        target=_table_url(table),
        connection=connection,
        read=read,
        shape=with_keywords("delete", shape, shaping),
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
    """Reverse the changes that are recorded in an undo log, and return the counts.

    `log` is the path or URL that the earlier job was given as `Job.undo_log`. A change that
    conflicts with a later write to the same item is not reversed, and is counted as `rejected`.

    Check the result's `ok`. The call raises `RefusedError` and `StoppedError` as `copy` does.
    """
    with before_writing():
        check_path("The undo log", log, ("s3",))
    spec = JobSpec(
        command="undo", source=log, target=os.fspath(log), connection=connection, pace=pace, job=job
    )
    return cast(Summary, run_spec(spec, reporter))


@redacted
def rewind(
    table: str,
    backup: str | os.PathLike[str] | None = None,
    *,
    at: str | datetime,
    until: str | datetime | None = None,
    where: str | None = None,
    settle: float | None = None,
    connection: Connection = Connection(),
    pace: Pace = Pace(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
) -> Summary:
    """Put the items of a live table back as they were `at` a time, and return the counts.

    The job reverses the changes after `at` and up to `until`, which are times, or ages such as
    "10m". It reads them from the table's stream, or from the continuous backup in the folder
    `backup`. `where` takes the items that match before or after those changes. An item that has
    been written since is left, and is counted as `rejected`. The job calls `reporter.confirm`
    before it writes, and the default reporter agrees.

    Check the result's `ok`. The call raises `RefusedError` and `StoppedError` as `copy` does.
    """
    if backup == "":
        raise RefusedError("The backup's name is empty. Give a folder, or none.", code="usage")
    spec = JobSpec(
        command="rewind",
        source=_table_url(table) if backup is None else backup,
        target=_table_url(table),
        connection=connection,
        rewind=Rewind(at=time_text(at), until=time_text(until), settle=settle),
        shape=Shape(where=where),
        pace=pace,
        job=job,
    )
    return cast(Summary, run_spec(spec, reporter))


@redacted
def verify(
    source: SourceLike,
    target: str | os.PathLike[str],
    *,
    connection: Connection = Connection(),
    from_connection: Connection | None = None,
    to_connection: Connection | None = None,
    format: Format = Format(),
    read: Read = Read(),
    shape: Shape = Shape(),
    write: Write = Write(),
    check: Check = Check(),
    pace: Pace = Pace(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
    **shaping: Unpack[ShapeKeywords],
) -> Comparison:
    """Compare `source` with `target`, item by item, and return the differences that are found.

    The source is shaped first, so give the same `shape` as you gave to `copy`. For a database,
    give the same `to_table` and `entity` in `write` too. Nothing is written to the target unless
    `check` asks for a repair.

    Differences raise no exception, so check the result's `ok`. The call raises `RefusedError` if
    the job was refused, and `StoppedError` if it stopped part-way.
    """
    spec = JobSpec(
        command="verify",
        source=source,
        target=os.fspath(target),
        connection=connection,
        from_connection=from_connection,
        to_connection=to_connection,
        format=format,
        read=read,
        shape=with_keywords("verify", shape, shaping),
        write=write,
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
    format: Format = Format(),
    read: Read = Read(),
    shape: Shape = Shape(),
    write: Write = Write(),
    pace: Pace = Pace(),
    job: Job = Job(),
    reporter: Reporter = Reporter(),
    **shaping: Unpack[ShapeKeywords],
) -> Cutover:
    """Copy the table `source` to the table `target`, then keep applying the source's changes.

    Each item is shaped as `shape` describes. The call blocks until a cut-over ends the job, and
    `follow` holds the options for that. Check the result's `safe` before you switch your
    application to the target. `source` may also be the folder of a continuous backup, and `target`
    the URL of a database or of an Iceberg table, which `format` can partition.

    The call raises `RefusedError` and `StoppedError` as `copy` does.
    """
    spec = JobSpec(
        command="sync",
        source=source,
        target=target,
        connection=connection,
        from_connection=from_connection,
        to_connection=to_connection,
        follow=follow,
        format=format,
        read=read,
        shape=with_keywords("sync", shape, shaping),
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
    """Set `attribute` on every item that `read` selects, and return the counts.

    Each write puts the item on the table's stream, from which the function of `deploy_lambda`
    copies it. With `clear=True`, the attribute is removed instead.
    """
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
    """Ask DynamoDB to export `table` to the S3 prefix `url`, and return each export's status.

    The result is a list, because an incremental export covers at most 24 hours, and a longer period
    takes several exports.
    """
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
    """Ask DynamoDB to import the S3 objects under `url` into `table`, and return the outcome.

    The import creates the table, unless `options` asks for a bulk put into one that exists. Records
    that DynamoDB could not import raise no exception, so check the result's `ok`.
    """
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
    source: SourceLike | None = None,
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
    """Run an Embulk job file that was written for embulk-output-dynamodb, and return the counts.

    If `source` is given, it replaces the file's `in:` section. `properties` are Java system
    properties, each written as `name=value`. `config_diff` is the file that you would give to
    Embulk's `-c` option. Connection settings that are passed here override those in the file.

    Check the result's `ok`. The call raises `RefusedError` and `StoppedError` as `copy` does.
    """
    # These are imported here so that other jobs do not pay for loading YAML.
    from dynaferry.commands.embulk.config_diff import diff_file_for
    from dynaferry.commands.embulk.job import read_embulk_job

    with before_writing():
        if config_diff == "":
            raise DynaferryError("config_diff is empty. Give a file, or leave it out.")
        check_path("The job file", job_file)
        check_path("-c", config_diff)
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


def _table_url(table: str) -> str:
    return f"ddb://{table.removeprefix('ddb://')}"


def run_spec(spec: JobSpec, reporter: Reporter) -> object:
    """Run the job to its end, on one table or on many, and return its result."""
    with before_writing(spec.writes):
        for given in (spec.source, spec.target):
            refuse_connection_string(given)
            refuse_broken_url(given)
    return with_runtime(partial(run_job, spec), reporter)
