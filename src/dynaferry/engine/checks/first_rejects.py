"""Refusing a job that would reject most of its first records, and so is set up wrongly."""

import re
from collections import defaultdict

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Job
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan

_DEFAULT_LIMIT = Job().max_rejects
_SAMPLE_SIZE = 100
# Fewer rejects than this may be just the few bad rows of a small file.
_FEWEST_REJECTS = 10
# This matches the parts of a reason that differ between records: numbers, and quoted text other
# than a leading column name.
_VARYING_PARTS = re.compile(r"""(^'[^']*': )|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[0-9][0-9,]*""")


def check_first_records(info: SourceInfo, plan: Plan, job: Job, reporter: Reporter) -> None:
    """Refuse a new job that would reject most of its first records.

    A dry run only gets a note, so that it can go on to list the rejects.
    """
    # An edit leaves a rejected item as it is, and a rejects file may be only partly fixed.
    if plan.edit or info.of_rejects:
        return
    allowed = 0 if job.max_rejects == _DEFAULT_LIMIT else job.max_rejects
    reason = _common_reject(info, plan, allowed)
    if reason is None:
        return
    message = (
        f"{reason} Fix that, or if these rejects are expected, raise --max-rejects above its "
        f"default of {_DEFAULT_LIMIT:,}."
    )
    if not job.dry_run:
        raise DynaferryError(message, code="too_many_rejects")
    if not job.resume:
        reporter.note(f"The real run would be refused: {message}")


def _common_reject(info: SourceInfo, plan: Plan, allowed: int) -> str | None:
    """Describe the reason that rejects most of the first records, if there is such a reason.

    The reason must also reject more records than are `allowed`.
    """
    encoder = Encoder(plan)
    most = _SAMPLE_SIZE if plan.shape.limit is None else min(_SAMPLE_SIZE, plan.shape.limit)
    by_kind: dict[str, list[str]] = defaultdict(list)
    sampled = 0
    for sample in info.evidence.samples:
        if sampled >= most:
            break
        for writes in encoder.pieces(sample.slice(0, min(sample.count, most - sampled))):
            batch = writes.batch
            sampled += batch.count
            for index, reason in sorted(writes.rejected.items()):
                place = f" ({batch.origin}, line {batch.lines[index]})" if batch.lines else ""
                by_kind[_VARYING_PARTS.sub(r"\1", reason)].append(f"{place}: {reason}")
    rejects = max(by_kind.values(), key=len, default=[])
    if len(rejects) < _FEWEST_REJECTS or len(rejects) <= max(sampled // 2, allowed):
        return None
    return (
        f"{len(rejects)} of the first {sampled} records of {info.name} would be rejected for one "
        f"reason. The first{rejects[0]}."
    )
