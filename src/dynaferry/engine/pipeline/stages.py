"""The stages in which a plan moves a source."""

from itertools import accumulate

from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.encoding.plan import Plan
from dynaferry.model.writes import Operation

_PREFIXES = {Operation.DELETE: "deletes of ", Operation.PUT: "puts of "}


def stages_of(info: SourceInfo, plan: Plan) -> list[list[str]]:
    """List the source's stages, of which some are read twice: for deletes, and then for puts.

    The changes of one export have no order, and nor have a table's soft-deleted items. Under a new
    key, one item can give up a key that another takes, and then the put must come last.
    """
    return [
        [prefix + part for part in parts]
        for number, parts in enumerate(info.parts.stages)
        for prefix in _passes(info, plan, number)
    ]


def last_passes(info: SourceInfo, plan: Plan) -> list[int]:
    """Return for each of the source's own stages which of `stages_of` ends it."""
    passes = (len(_passes(info, plan, number)) for number in range(len(info.parts.stages)))
    return [count - 1 for count in accumulate(passes)]


def _passes(info: SourceInfo, plan: Plan, stage: int) -> list[str]:
    if not plan.count_repeats or plan.mode.name == "delete" or plan.shape.limit is not None:
        return [""]
    soft_deletes = plan.shape.delete_where is not None and not info.parts.ordered
    return list(_PREFIXES.values()) if soft_deletes or stage in info.parts.change_stages else [""]


def operation_of(part: str) -> Operation | None:
    """Return the one kind of write that the part sends, or `None` if it sends all."""
    return next((kind for kind, prefix in _PREFIXES.items() if part.startswith(prefix)), None)


def source_part(part: str) -> str:
    """Return the source's own name for a part."""
    operation = operation_of(part)
    return part.removeprefix(_PREFIXES[operation]) if operation else part
