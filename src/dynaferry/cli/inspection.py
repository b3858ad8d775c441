"""Prints what `inspect` found, as a report or as JSON."""

import math
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from dynaferry.base.wording import counted, share, size
from dynaferry.cli.console import Console
from dynaferry.cli.layout import table, wrapped
from dynaferry.commands.inspect.findings import Attribute, HotKey, Inspection, LargeItem

_ENTITIES_SHOWN = 25
_ATTRIBUTES_SHOWN = 50
_MEMBERS_SHOWN = 6
_WARNINGS_SHOWN_PER_KIND = 5
_BAR_WIDTH = 30
_MIN_WIDTH = 20


def inspection_json(found: Inspection) -> dict[str, Any]:
    return {"scope": _scope(found), "complete": found.complete, "ok": found.ok} | asdict(found)


def show_inspection(found: Inspection, console: Console) -> None:
    width = max(_MIN_WIDTH, shutil.get_terminal_size().columns)
    for line in _Report(found, width).lines():
        console.result(line)


def _scope(found: Inspection) -> str:
    """Say which records the counts cover."""
    read = counted(found.read, "record")
    if found.sample is None and found.filters:
        # An index or a query gives only some of the source.
        sentences = [f"Read {read} of {found.source}, without sampling."]
    elif found.sample is None:
        sentences = [f"Read all of {found.source}: {read}."]
    else:
        sentences = [f"Read a sample of {found.source}: {read}, {found.sample}."]
        if total := found.estimated_total:
            sentences.append(f"That is {share(found.read, total)} of an estimated {total:,}.")
        else:
            sentences.append("How many it has in all is not known.")
    if found.filters:
        sentences.append(
            f"Only the {counted(found.items)} chosen by {' and '.join(found.filters)} "
            f"{'is' if found.items == 1 else 'are'} counted."
        )
    if found.sample:
        sentences.append("Every count is the sample's; --all reads everything.")
    if found.rejected:
        sentences.append(f"{counted(found.rejected, 'record')} could not be read.")
    if found.partial:
        sentences.append("The source holds only some of a table's items.")
    if found.projected:
        sentences.append("These items have only some of the table's attributes.")
    return " ".join(sentences)


def _for_a_shell(text: str) -> str:
    # Double quotes are easier to read around the single ones of a condition.
    return shlex.quote(text) if re.search(r'["$`!\\]', text) else f'"{text}"'


class _Report:
    def __init__(self, found: Inspection, width: int) -> None:
        self._found, self._width = found, width

    def lines(self) -> Iterator[str]:
        found = self._found
        yield from wrapped(_scope(found), self._width)
        ignored = {
            "file": found.files_passed_over,
            "row": found.rows_passed_over,
            "column": len(found.columns_passed_over),
        }
        if some := [counted(count, noun) for noun, count in ignored.items() if count]:
            yield from wrapped(f"Ignored {', '.join(some)}.", self._width)
        if found.items:
            yield from self._entities()
            yield from self._attributes()
            yield from self._sizes()
            yield from self._hottest_keys()
            yield from self._indexes()
            yield from self._warnings()
        yield from self._rejects()

    def _heading(self, title: str, detail: str = "") -> Iterator[str]:
        of = " in the sample" if self._found.sample else ""
        yield ""
        yield from wrapped(f"{title}{of}{detail}", self._width)

    def _remark(self, text: str) -> Iterator[str]:
        return wrapped(text, self._width, "  ", "  ")

    def _table(self, rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
        return table(rows, alignments, self._width)

    def _count(self, items: int) -> tuple[str, str]:
        return f"{items:,}", share(items, self._found.items)

    def _entities(self) -> Iterator[str]:
        found = self._found
        yield from self._heading("Entities")
        if not found.key:
            yield from self._remark("The source names no key. Give --key, and --sort-key if any.")
            return
        rows = [(" / ".join(found.key), "items", "", "average")]
        for entity in found.entities[:_ENTITIES_SHOWN]:
            pattern = " / ".join(filter(None, (entity.partition_key, entity.sort_key)))
            rows.append((pattern, *self._count(entity.items), size(entity.bytes / entity.items)))
        hidden = sum(entity.items for entity in found.entities[_ENTITIES_SHOWN:])
        if others := hidden + found.items_of_other_patterns:
            rows.append(("(other patterns)", *self._count(others), ""))
        if found.items_without_key:
            rows.append(("(no valid key)", *self._count(found.items_without_key), ""))
        yield from self._table(rows, "<>>>")
        yield from self._entity_options()

    def _entity_options(self) -> Iterator[str]:
        options = self._found.entity_options
        if not options:
            return
        start = "For a table for each entity in a database, give copy or sync"
        # A terminal would show such a character as an escape, which names another attribute.
        if len(options) > _ENTITIES_SHOWN or not "".join(options).isprintable():
            yield from self._remark(f"{start} the entity_options that --json lists.")
            return
        yield from self._remark(f"{start}:")
        # These lines are to be copied, so they are neither cut nor wrapped.
        yield from (f"    --entity {_for_a_shell(option)} \\" for option in options)
        yield "    --to-table rest"

    def _attributes(self) -> Iterator[str]:
        found = self._found
        yield from self._heading("Attributes")
        shown = _shown_attributes(found.attributes)
        rows = [(".".join(one.path), *self._count(one.items), _types(one)) for one in shown]
        yield from self._table([("name", "items", "", "types"), *rows], "<>><")
        if hidden := len(found.attributes) - len(shown):
            yield from self._remark(f"and {hidden:,} more, which --json lists")
        if values := found.values_of_other_attributes:
            yield from self._remark(f"and {counted(values, 'value')} under too many names to count")

    def _sizes(self) -> Iterator[str]:
        found = self._found
        average = size(found.bytes / found.items)
        yield from self._heading("Item sizes", f": {size(found.bytes)}, {average} on average")
        used = [at for at, one in enumerate(found.sizes) if one.items]
        per_item = min(_BAR_WIDTH, self._width // 4) / max(one.items for one in found.sizes)
        rows = [
            (
                f"up to {size(one.up_to)}",
                *self._count(one.items),
                "#" * math.ceil(one.items * per_item),
            )
            for one in found.sizes[used[0] : used[-1] + 1]
        ]
        yield from self._table(rows, "<>><")
        yield from self._heading("Largest items")
        yield from self._table([(size(one.bytes), _item_label(one)) for one in found.largest], "><")

    def _hottest_keys(self) -> Iterator[str]:
        found = self._found
        if not found.entities:
            return
        yield from self._heading("Hottest partition keys", ", by items and not by traffic")
        rows = [_hot_key_row(hot, found.items) for hot in found.hottest_keys]
        yield from self._table(rows, "<>>>")
        most = counted(found.other_keys_at_most)
        if not rows:
            yield from self._remark(f"No key has more than {most}.")
        elif any(
            hot.items_at_least < max(hot.items_at_most, found.other_keys_at_most)
            for hot in found.hottest_keys
        ):
            yield from self._remark(
                f"There are too many keys to count exactly. No other has more than {most}."
            )

    def _indexes(self) -> Iterator[str]:
        if not self._found.indexes:
            return
        yield from self._heading("Index coverage")
        rows = [
            (
                one.name,
                "local" if one.local else "global",
                ", ".join(one.keys),
                *self._count(one.items),
            )
            for one in self._found.indexes
        ]
        yield from self._table(rows, "<<<>>")

    def _warnings(self) -> Iterator[str]:
        traps = self._found.traps
        yield from self._heading("Traps", "" if traps else ": none found")
        kinds: Counter[str] = Counter()
        for trap in traps:
            kinds[trap.kind] += 1
            if kinds[trap.kind] <= _WARNINGS_SHOWN_PER_KIND:
                yield from wrapped(trap.message, self._width, "  - ", "    ")
        if hidden := sum(max(0, count - _WARNINGS_SHOWN_PER_KIND) for count in kinds.values()):
            yield from self._remark(f"and {hidden:,} more of these kinds, which --json lists")

    def _rejects(self) -> Iterator[str]:
        found = self._found
        if found.rejected:
            yield from self._heading("Unreadable records", f": {found.rejected:,}")
        for reject in found.first_rejects:
            line = f", line {reject['line']}" if reject["line"] else ""
            text = f"{reject['file']}{line}: {reject['reason'][:300]}"
            yield from wrapped(text, self._width, "  - ", "    ")
        if more := found.rejected - len(found.first_rejects):
            yield from self._remark(f"and {more:,} more")


def _shown_attributes(attributes: list[Attribute]) -> list[Attribute]:
    """Choose the top-level attributes, and the first members of each map if there is room."""
    top = [one.path[0] for one in attributes if len(one.path) == 1][:_ATTRIBUTES_SHOWN]
    room = _ATTRIBUTES_SHOWN - len(top)
    members: Counter[str] = Counter()
    shown = []
    for one in attributes:
        name = one.path[0]
        if len(one.path) > 1:
            if members.total() >= room or members[name] >= _MEMBERS_SHOWN:
                continue
            members[name] += 1
        if name in top:
            shown.append(one)
    return shown


def _types(attribute: Attribute) -> str:
    types = attribute.types
    text = ", ".join(types if len(types) == 1 else (f"{tag} {n:,}" for tag, n in types.items()))
    return f"{text} (members not counted)" if attribute.members_omitted else text


def _item_label(item: LargeItem) -> str:
    key = " / ".join(str(content) for value in item.key.values() for content in value.values())
    return key or (f"line {item.line} of {PurePath(item.file).name}" if item.file else "")


def _hot_key_row(hot: HotKey, items: int) -> tuple[str, ...]:
    count, weight = counted(hot.items_at_most), size(hot.bytes_at_least)
    if hot.items_at_least < hot.items_at_most:
        count, weight = f"{hot.items_at_least:,} to {count}", f"{weight} or more"
    return hot.key, count, share(hot.items_at_least, items), weight
