"""Move data into, out of and between DynamoDB tables: exactly, resumably and fast.

Names are imported on first use, so that `--help` is instant and the Lambda bundle needs no
dependencies.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dynaferry.base import errors
from dynaferry.base.forks import library_call as _library_call

if TYPE_CHECKING:
    from dynaferry import aio as aio
    from dynaferry.api.calls import (
        copy as copy,
        delete as delete,
        export as export,
        import_from_s3 as import_from_s3,
        mark as mark,
        rewind as rewind,
        run as run,
        sync as sync,
        undo as undo,
        update as update,
        verify as verify,
    )
    from dynaferry.api.changes import Changes as Changes, changes as changes
    from dynaferry.api.exports import list_exports as list_exports
    from dynaferry.api.inspection import inspect as inspect
    from dynaferry.api.jobs import (
        advance_position as advance_position,
        forget_job as forget_job,
        init_state as init_state,
        jobs as jobs,
        restore_capacity as restore_capacity,
        steer_job as steer_job,
    )
    from dynaferry.api.lambdas import (
        deploy_lambda as deploy_lambda,
        package_lambda as package_lambda,
        remove_lambda as remove_lambda,
    )
    from dynaferry.api.listing import ls as ls
    from dynaferry.api.queries import query as query
    from dynaferry.api.reading.result import Reading as Reading
    from dynaferry.api.reads import read as read
    from dynaferry.base.errors import (
        DynaferryError as DynaferryError,
        RefusedError as RefusedError,
        StoppedError as StoppedError,
    )
    from dynaferry.base.options import (
        Check as Check,
        Connection as Connection,
        Export as Export,
        Follow as Follow,
        Format as Format,
        Import as Import,
        Inspect as Inspect,
        Job as Job,
        Pace as Pace,
        Read as Read,
        Shape as Shape,
        Write as Write,
    )
    from dynaferry.base.reporting import Progress as Progress, Reporter as Reporter
    from dynaferry.commands.inspect.findings import Inspection as Inspection
    from dynaferry.model.results import (
        Comparison as Comparison,
        Cutover as Cutover,
        Difference as Difference,
        Estimate as Estimate,
        ExportStatus as ExportStatus,
        ImportSummary as ImportSummary,
        ItemChange as ItemChange,
        LateChange as LateChange,
        ListedBackup as ListedBackup,
        ListedTable as ListedTable,
        Summary as Summary,
        TableResult as TableResult,
    )

_EXPORTS = {
    "api.calls": "copy delete export import_from_s3 mark rewind run sync undo update verify",
    "api.changes": "Changes changes",
    "api.exports": "list_exports",
    "api.inspection": "inspect",
    "api.jobs": "advance_position forget_job init_state jobs restore_capacity steer_job",
    "api.lambdas": "deploy_lambda package_lambda remove_lambda",
    "api.listing": "ls",
    "api.queries": "query",
    "api.reads": "read",
    "base.errors": "DynaferryError RefusedError StoppedError",
    "commands.inspect.findings": "Inspection",
    "base.options": "Check Connection Export Follow Format Import Inspect Job Pace Read Shape "
    "Write",
    "api.reading.result": "Reading",
    "base.reporting": "Progress Reporter",
    "model.results": "Comparison Cutover Difference Estimate ExportStatus ImportSummary "
    "ItemChange LateChange ListedBackup ListedTable Summary TableResult",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)


@cache
def _module(name: str) -> Any:
    # A forked process that is not allowed to import must still be able to catch the error that
    # says so.
    if name == "base.errors":
        return errors
    with _library_call():
        return import_module(f"dynaferry.{name}")


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "aio":
            return _module("aio")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'dynaferry' has no attribute {name!r}")
        return getattr(_module(_MODULE_OF[name]), name)
