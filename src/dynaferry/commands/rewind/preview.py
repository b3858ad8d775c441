"""The sentences that tell the user what a rewind is about to do."""

from collections.abc import Iterator
from itertools import islice

from dynaferry.aws.tables import Table
from dynaferry.base.wording import counted
from dynaferry.commands.rewind.collecting import Findings
from dynaferry.commands.rewind.pairs import Pairs
from dynaferry.commands.rewind.ranges import Range
from dynaferry.model.changes import Change
from dynaferry.model.values import Item, plain_json
from dynaferry.spec.times import shown_time

_ITEMS_SHOWN = 3
_LONGEST_TEXT = 100
_PLANS = {
    "changed": "to change back",
    "deleted": "deleted, to put back",
    "created": "created, to remove",
    "written since": "written since, to leave",
}


def overview(table: Table, range: Range, pairs: Pairs, findings: Findings) -> str:
    kinds = pairs.kinds()
    counts = {words: kinds[kind] for kind, words in _PLANS.items()}
    counts["already changed back"] = findings.changed_back
    counts["not chosen by --where"] = findings.not_chosen
    changed = (
        f"{counted(sum(counts.values()), 'item')} of {table} changed after "
        f"{shown_time(range.at)} and up to {shown_time(range.until)} (UTC)"
    )
    parts = "; ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    return f"{changed}: {parts}." if parts else f"{changed}."


def first_items(table: Table, pairs: Pairs) -> Iterator[str]:
    """Give a line for each of the first few writes."""
    for before, after, _ in islice((one for one in pairs if not one.written_since), _ITEMS_SHOWN):
        key = _part_of(before or after or {}, table.keys.names)
        if before and after:
            names = Change(after, before).changed_names()
            yield f"  change {key}: {_part_of(after, names)} -> {_part_of(before, names)}"
        else:
            yield f"  {'create' if before else 'delete'} {key}"


def question(table: Table, range: Range, items: int) -> str:
    _, _, _, region, account, *_ = table.arn.split(":")
    return (
        f"Rewind {counted(items, 'item')} of the table {table.name}, in {region}, account "
        f"{account}, to {shown_time(range.at)}?"
    )


def _part_of(item: Item, names: list[str] | tuple[str, ...]) -> str:
    text = plain_json({"M": {name: item[name] for name in names if name in item}})
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
