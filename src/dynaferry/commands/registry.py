"""Finds the steps of each command, and runs them."""

from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from dynaferry.base.errors import before_writing
from dynaferry.base.options import Job
from dynaferry.engine.runner.bare_names import refuse_ambiguous_names
from dynaferry.engine.runner.run import run_steps
from dynaferry.engine.runner.steps import Steps
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.commands import OPTIONS
from dynaferry.spec.job import JobSpec
from dynaferry.state.local_store import current_store
from dynaferry.state.opening import using_state


async def run_job(spec: JobSpec, runtime: Runtime) -> Any:
    """Run the job, and return what its command's library call returns.

    Raises `RefusedError` if nothing was written, and `StoppedError` if it ended part-way.
    """
    async with AsyncExitStack() as stack:
        # A command that remembers nothing needs no access to a state on S3.
        if Job in OPTIONS[spec.command]:
            open_session = partial(runtime.session, spec.connection)
            with before_writing(spec.writes):
                state = using_state(spec.job.state, open_session, runtime.reporter)
                await stack.enter_async_context(state)
                if (store := current_store()).portable:
                    from dynaferry.engine.runner.portable_checks import check_fit_for_portable_state

                    check_fit_for_portable_state(spec, store.location)
        with before_writing(spec.writes):
            await refuse_ambiguous_names(spec, runtime)
        if "@" in f"{spec.shape.where}{spec.shape.delete_where}":
            from dynaferry.engine.runner.list_files import with_lists

            with before_writing(spec.writes):
                spec = await stack.enter_async_context(with_lists(spec, runtime))
        return await run_steps(steps_of(spec), spec, runtime, runtime.reporter)


def steps_of(spec: JobSpec) -> type[Steps[Any]]:
    """Return the command's steps. They are imported here so that a job loads only its own."""
    match spec.command:
        case _ if spec.has_many_tables:
            from dynaferry.commands.multi_table.steps import MultiTableJob

            return MultiTableJob
        case "verify":
            from dynaferry.commands.verify.steps import Verify

            return Verify
        case "sync" if spec.target_address.is_path:
            from dynaferry.commands.continuous_backup.steps import KeepBackups

            return KeepBackups
        case "sync" if not spec.target_address.is_table and spec.source_address.is_path:
            from dynaferry.commands.sync.held.from_backup import HeldSyncFromBackup

            return HeldSyncFromBackup
        case "sync" if not spec.target_address.is_table:
            from dynaferry.commands.sync.held.from_table import HeldSyncFromTable

            return HeldSyncFromTable
        case "sync" if spec.source_address.is_path:
            from dynaferry.commands.sync.from_backup.steps import SyncFromBackup

            return SyncFromBackup
        case "sync" if spec.follow.audit:
            from dynaferry.commands.sync.audit_steps import AuditSwitch

            return AuditSwitch
        case "sync":
            from dynaferry.commands.sync.steps import Sync

            return Sync
        case "mark":
            from dynaferry.commands.mark.steps import MarkItems

            return MarkItems
        case "inspect":
            from dynaferry.commands.inspect.steps import InspectSource

            return InspectSource
        case "changes" if spec.source_address.is_path:
            from dynaferry.commands.changes.from_backup import ReadLoggedChanges

            return ReadLoggedChanges
        case "changes":
            from dynaferry.commands.changes.steps import ReadChanges

            return ReadChanges
        case "read" | "query":
            from dynaferry.commands.read.steps import ReadSource

            return ReadSource
        case "undo":
            from dynaferry.commands.undo.steps import Undo

            return Undo
        case "rewind":
            from dynaferry.commands.rewind.steps import RewindTable

            return RewindTable
        case "export" | "import":
            from dynaferry.commands.export_import.steps import ExportToS3, ImportFromS3

            return ExportToS3 if spec.command == "export" else ImportFromS3
    from dynaferry.commands.copy.steps import Copy

    return Copy
