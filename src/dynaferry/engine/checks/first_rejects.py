"""Refusing a job that would reject most of its first records."""

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Job
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.first_records import common_reject
from dynaferry.engine.encoding.plan import Plan

_DEFAULT_LIMIT = Job().max_rejects


def check_first_records(info: SourceInfo, plan: Plan, job: Job, reporter: Reporter) -> None:
    """For a job that starts anew. A dry run is only told, so that it can list the rejects."""
    # An edit leaves a rejected item as it is, and a rejects file may be mended only in part.
    if plan.edit or info.of_rejects:
        return
    allowed = 0 if job.max_rejects == _DEFAULT_LIMIT else job.max_rejects
    reason = common_reject(info, plan, allowed)
    if reason is None:
        return
    message = (
        f"{reason} Mend that, or if these rejects are expected, raise --max-rejects above its "
        f"default of {_DEFAULT_LIMIT:,}."
    )
    if not job.dry_run:
        raise DynaferryError(message)
    if not job.resume:
        reporter.note(f"The real run would be refused: {message}")
