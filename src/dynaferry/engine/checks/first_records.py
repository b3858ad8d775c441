"""Telling a job that is set up wrongly from one that has some bad records."""

import re
from collections import defaultdict

from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan

_JUDGED = 100
# Fewer can be the odd bad rows of a small file.
_FEWEST_REJECTS = 10
# What differs from record to record: numbers, and quoted text other than a leading column name.
_PARTICULARS = re.compile(r"""(^'[^']*': )|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[0-9][0-9,]*""")


def common_reject(info: SourceInfo, plan: Plan, allowed: int = 0) -> str | None:
    """The reason, if one rejects most of the first records, and more than are `allowed`."""
    encoder = Encoder(plan)
    most = _JUDGED if plan.shape.limit is None else min(_JUDGED, plan.shape.limit)
    by_kind: dict[str, list[str]] = defaultdict(list)
    judged = 0
    for sample in info.evidence.samples:
        if judged >= most:
            break
        for writes in encoder.pieces(sample.slice(0, min(sample.count, most - judged))):
            batch = writes.batch
            judged += batch.count
            for index, reason in sorted(writes.rejected.items()):
                place = f" ({batch.origin}, line {batch.lines[index]})" if batch.lines else ""
                by_kind[_PARTICULARS.sub(r"\1", reason)].append(f"{place}: {reason}")
    rejects = max(by_kind.values(), key=len, default=[])
    if len(rejects) < _FEWEST_REJECTS or len(rejects) <= max(judged // 2, allowed):
        return None
    return (
        f"{len(rejects)} of the first {judged} records of {info.name} would be rejected for one "
        f"reason. The first{rejects[0]}."
    )
