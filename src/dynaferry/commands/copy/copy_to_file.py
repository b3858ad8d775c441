"""A copy whose target is a file, a backup folder or standard output."""

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from dynaferry.aws.tables import Table
from dynaferry.base.catalog import FORMATS
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Format, Job, non_defaults
from dynaferry.base.reporting import Progress
from dynaferry.commands.copy.backup_details import (
    backup_scope,
    options_digest,
    shaped_definition,
    source_digest,
)
from dynaferry.commands.copy.backups import DATED_KEEP, TRANSIENT_KEEP, keep_newest
from dynaferry.commands.copy.via_export import exported_source
from dynaferry.connectors.exports.sink import BackupSink
from dynaferry.connectors.files.hive import names_above
from dynaferry.connectors.files.neighbours import neighbours_of
from dynaferry.connectors.files.sink import FileSink, PipeSink, refuse_existing
from dynaferry.connectors.parquet_folders.publishing import folder_at
from dynaferry.connectors.sink import Sink
from dynaferry.engine.checks.first_rejects import check_first_records
from dynaferry.engine.checks.names import check_partitions
from dynaferry.engine.checks.survey import Survey, continues_between
from dynaferry.engine.runner.claims import continues
from dynaferry.engine.runner.copy_names import is_dated, target_name
from dynaferry.engine.runner.dry_run import dry_run
from dynaferry.engine.runner.sources import (
    inferred_shape,
    open_checked_source,
    read_limits,
    source_request,
)
from dynaferry.engine.runner.steps import content_of, identity_of
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.formats.manifests import Details
from dynaferry.formats.registry import target_format, writer_for
from dynaferry.formats.writing import Output, leading_names
from dynaferry.model.results import Summary
from dynaferry.runtime.ratelimit.job_limits import JobLimits, Kind, TableLimit
from dynaferry.spec.addresses import (
    Address,
    could_name_table,
)
from dynaferry.spec.identity import JobIdentity, digest_of, form_digest, shape_identity
from dynaferry.spec.paths import path_of
from dynaferry.state.jobs import JobState
from dynaferry.state.locks import only_writer_of


class CopyToFile(TransferSteps[Summary]):
    """Copies any source into a file, a backup or a pipe."""

    async def plan(self) -> None:
        spec = self.spec
        path, self._pattern = target_name(spec)
        if path != "-" and Path(path).is_dir() and not path.endswith("/"):
            path += "/"
        self._path = path
        if spec.format.keep and is_dated(spec.target):
            raise DynaferryError(DATED_KEEP)
        self._format = _checked_format(spec.source, path, spec.format)
        self._is_file = path != "-" and not path.endswith("/")
        self._is_parquet_folder = path.endswith("/") and self._format == "parquet"
        self._is_backup = path.endswith("/") and not self._is_parquet_folder
        # Set if lines go down the pipe as they are read.
        self._line_encoder = FORMATS[self._format].line_encoder if path == "-" else None
        self._store = self.runtime.store(path, spec.target_connection)

        uses = {"to_format", *FORMATS[self._format].writer_options}
        if self._is_file:
            uses.add("overwrite")
        if self._is_backup:
            uses.add("keep")
        if self._is_parquet_folder:
            uses |= {"partition_by", "overwrite"}
        if self._store.remote:
            uses.add("to_connection")
        self._request = replace(source_request(spec), final_state=True)
        self.source = await open_checked_source(self, self._request, uses)
        if self._is_backup and spec.format.keep and self.source.info.transient:
            raise DynaferryError(TRANSIENT_KEEP)
        shape = await inferred_shape(self.source, spec.shape, None, self.reporter)
        both = digest_of("copy", self.source.info.location, self._store.absolute(path))
        resumes = spec.job.resume and continues_between(both)
        self.encoding = await Survey.of(self, resumes).plan(shape, spec.write, None, path)
        check_partitions(self.source.info, shape, spec.format.partition_by, self.reporter)

    async def check(self) -> None:
        self.refuse_unused_option()
        for limit in self.limits():
            limit.allowance()
        if not continues(await identity_of(self), self.spec.job):
            await self._refuse_existing()
            check_first_records(self.source.info, self.encoding, self.spec.job, self.reporter)
        if not self.spec.job.dry_run:
            await self._check_writable()

    async def dry_run(self) -> Summary:
        await self._refuse_existing()
        check_first_records(self.source.info, self.encoding, self.spec.job, self.reporter)
        return await dry_run(self, None, new=False)

    async def identify(self) -> JobIdentity:
        spec, info = self.spec, self.source.info
        shape, transform_code = shape_identity(spec.shape)
        format = non_defaults(replace(spec.format, overwrite=False, keep=None))
        options = [shape, self._format, format, spec.read.table, spec.read.via_export]
        options += filter(None, [spec.read.at])
        location = self._store.absolute(self._path)
        content = await content_of(self.source) if spec.run_name else None
        return JobIdentity(
            id=digest_of("copy", info.identity, location, options),
            title=f"copy {info.name} {self._path}",
            ends=None if self._path == "-" else digest_of("copy", info.location, location),
            source_path=None if self._path == "-" else path_of(info.location),
            destination=digest_of(location),
            pin=info.pin,
            fingerprint=[info.fingerprint, transform_code],
            content=digest_of(content.whole, transform_code) if content else None,
            unresumable=info.unresumable
            or ("its output is a pipe" if self._line_encoder else None),
        )

    def review(self, earlier: JobState) -> Job:
        options = self.spec.job
        # What went down a pipe is gone with its reader, so nothing is in the way of a rerun.
        if self._path == "-" and not options.resume:
            options = replace(options, restart=True)
        if options.restart or not earlier.record.started:
            check_first_records(self.source.info, self.encoding, options, self.reporter)
        return options

    async def claim(self) -> None:
        self.keep_mask_key()
        path, info = self._path, self.source.info
        self.state.record.pattern, self.state.record.target = self._pattern, path
        self.state.save()
        if self._is_file or self._is_parquet_folder:
            self.resources.enter_context(only_writer_of(self._store.absolute(path)))
        # If the file may be this job's own, the sink tells by its content.
        if not (self.state.record.output.file_begun or self.state.record.committed):
            await self._refuse_existing(self.state)
        await self._check_writable()
        self._output = Output(
            name=path,
            format=self.spec.format,
            leading=leading_names(info.keys.names if info.keys else (), self.spec.shape.select),
            began=self.state.record.began or 0,
            table=info.table_arn and digest_of(info.table_arn),
            shape=form_digest(self.spec.shape),
            partitions=names_above(path),
            neighbours=partial(neighbours_of, self._store, path),
        )
        self.use_sink(await self._new_sink(), PurePosixPath(path).name.partition(".")[0])
        if self.spec.read.via_export:
            self.source = await exported_source(self, self.source, self._request)

    def capacity(self) -> list[tuple[Table, Kind]]:
        table = self.source.info.table
        return [(table, "Read")] if table else []

    def limits(self) -> list[TableLimit]:
        return read_limits(self.source, self.spec.pace)

    async def commit(self) -> None:
        self.reporter.progress(Progress(f"Writing {self._path}", self.checkpointer.counts.read))
        info = self.source.info
        scope = backup_scope(info, self.spec.read, self.encoding.shape, self.checkpointer)
        self._output.partial = bool(scope.partial)
        if isinstance(self.sink, BackupSink):
            self.sink.as_of, self.sink.details.scope = info.as_of, scope
        await super().commit()
        record, output = self.state.record.output, self._output
        record.notes, record.athena_ddl = output.notes, output.athena_ddl
        record.formulas_guarded = output.formulas_guarded
        record.differing_columns = output.differing_columns

    async def result(self, limits: JobLimits) -> Summary:
        record = self.state.record.output
        for note in record.notes:
            self.reporter.note(note)
        summary = replace(
            self.summary(),
            formulas_guarded=record.formulas_guarded,
            athena_ddl=record.athena_ddl,
            differing_columns=record.differing_columns,
        )
        if isinstance(self.sink, BackupSink):
            summary.backup = f"{self.sink.folder}/"
            # A job of many tables does this once for all.
            keep = None if self.spec.among else self.spec.format.keep
            if keep and summary.ok:
                await keep_newest(
                    self._store, self._path, [summary.backup], keep, summary, self.reporter
                )
            elif keep:
                self.reporter.note("The backup is not whole, so --keep removes nothing.")
        return summary

    def how_far(self) -> str:
        if self.state.record.committed or self._path == "-":
            return super().how_far()
        target = f"{self._path} is as it was."
        if self._is_backup:
            target = "The backup has no manifest yet."
        elif self._is_parquet_folder and self.state.record.output.file_begun:
            target = f"{self._path} may not be whole yet."
        return f"{super().how_far()} {target}"

    async def _check_writable(self) -> None:
        if self._is_file or self._is_backup:
            first_file = self._path + "_started" if self._is_backup else self._path
            await asyncio.to_thread(self._store.check_writable, first_file)

    async def _refuse_existing(self, job: JobState | None = None) -> None:
        overwrite = self.spec.format.overwrite
        if self._is_file:
            await asyncio.to_thread(refuse_existing, self._store, self._path, overwrite)
        elif self._is_parquet_folder:
            await asyncio.to_thread(folder_at(self._store, self._path, job, overwrite).check)

    async def _new_sink(self) -> Sink:
        if self._is_backup:
            info = self.source.info
            definition = await shaped_definition(info, self.encoding.shape)
            details = Details(
                source=source_digest(info),
                definition=definition,
                table_arn=info.table_arn,
                options=options_digest(info, self.spec.read, self.spec.shape),
            )
            return BackupSink(self._store, self._format, self._output, self.state, details)
        if self._is_parquet_folder:
            # Imported here, so that other jobs need no pyarrow.
            from dynaferry.connectors.parquet_folders.sink import ParquetFolderSink

            pace, overwrite = self.spec.pace, self.spec.format.overwrite
            start = partial(self.runtime.start_workers, pace, self.reporter)
            folder = folder_at(self._store, self._path, self.state, overwrite)
            return ParquetFolderSink(
                folder, self._output, self.state, start if pace.has_workers else None
            )
        if self._line_encoder:
            return PipeSink(self._line_encoder, self._output)
        return FileSink(self._store, self._format, self._output, self.state)


def _checked_format(source: object, path: str, format: Format) -> str:
    if could_name_table(path) and not format.to_format:
        shown = Address.parse(source)
        raise DynaferryError(
            f"{path} is neither a table nor a file of a known format. For a table: "
            f"dynaferry copy {shown} ddb://{path}. For a backup folder, write {path}/."
        )
    if "://" in path and not path.startswith("s3://"):
        raise DynaferryError(
            f"{Address.parse(path)} cannot be a target. Targets are tables, files and S3."
        )
    name = target_format(path, format.to_format)
    if path.endswith("/") and (name not in ("jsonl", "ion", "parquet") or format.plain):
        raise DynaferryError(
            "A folder holds a backup in DynamoDB JSON or Ion, or Parquet. For another format, "
            f"name a file in {path}."
        )
    # Loading the writer shows a missing extra now, and not at the end of the job.
    writer_for(name)
    return name
