"""The warnings that follow from the counts. The warnings about TTL are in `expiry`."""

from collections import defaultdict
from collections.abc import Iterator

from dynaferry.base.errors import quoted
from dynaferry.base.wording import counted, share, size
from dynaferry.commands.inspect.findings import Attribute, DataWarning, Inspection
from dynaferry.commands.inspect.hot_keys import HotKeys
from dynaferry.commands.inspect.indexes import Index
from dynaferry.commands.inspect.sizes import NEAR_THE_LIMIT

_NEAR_10_GB = 8 << 30
# A key is hot if it has at least this share of the items, and at least this many.
_HOT_SHARE = 0.2
_HOT_ITEMS = 1000


def missing_keys(found: Inspection) -> Iterator[DataWarning]:
    if count := found.items_without_key:
        names = " or ".join(map(quoted, found.key))
        yield DataWarning(
            "missing_key",
            None,
            count,
            f"{names} is missing, empty or of a type that no key can have in {counted(count)}. A "
            "table with that key would refuse them.",
        )


def mixed_types(attributes: list[Attribute]) -> Iterator[DataWarning]:
    for attribute in attributes:
        types = {tag: count for tag, count in attribute.types.items() if tag != "NULL"}
        if len(types) > 1:
            name = ".".join(attribute.path)
            counts = ", ".join(f"{tag} in {counted(count)}" for tag, count in types.items())
            yield DataWarning(
                "mixed_types",
                name,
                sum(types.values()) - max(types.values()),
                f"{quoted(name)} has mixed types: {counts}. A comparison matches only one type.",
            )


def names_alike(attributes: list[Attribute]) -> Iterator[DataWarning]:
    alike = defaultdict(list)
    for attribute in attributes:
        alike[attribute.path[:-1], attribute.path[-1].casefold()].append(attribute)
    for first, *others in alike.values():
        if others:
            names = " and ".join(
                f"{quoted('.'.join(one.path))} ({counted(one.items)})"
                for one in (first, *others[:3])
            )
            yield DataWarning(
                "names_differ_by_case",
                ".".join(first.path),
                sum(one.items for one in others),
                f"{names} differ only by case. DynamoDB keeps them apart, and SQL may not.",
            )


def long_numbers(by_name: dict[str, tuple[int, str]]) -> Iterator[DataWarning]:
    for name, (count, first) in by_name.items():
        yield DataWarning(
            "long_numbers",
            name,
            count,
            f"{quoted(name)} has {counted(count, 'number')} with more digits than a float keeps, "
            f"such as {quoted(first)}. dynaferry keeps every digit; JavaScript and Excel do not.",
        )


def large_items(found: Inspection) -> Iterator[DataWarning]:
    if count := found.sizes[-1].items:
        yield DataWarning(
            "large_items",
            None,
            count,
            f"There {'is' if count == 1 else 'are'} {counted(count)} over {size(NEAR_THE_LIMIT)}, "
            f"up to {size(found.largest[0].bytes)}. A write that takes one past 400 KB fails.",
        )


def hot_key(found: Inspection) -> Iterator[DataWarning]:
    for hot in found.hottest_keys[:1]:
        count = hot.items_at_least
        if count >= max(_HOT_ITEMS, _HOT_SHARE * found.items):
            part = share(count, found.items) + (" or more" if count < hot.items_at_most else "")
            yield DataWarning(
                "hot_key",
                hot.key,
                count,
                f"The partition key {quoted(hot.key)} has {part} of the "
                f"{'sample' if found.sample else 'items'}. One partition takes 1,000 write units a "
                "second, which may set the pace of a load.",
            )


def large_collections(keys: HotKeys, indexes: list[Index]) -> Iterator[DataWarning]:
    local = [index.description.get("Projection", {}) for index in indexes if index.local]
    copies = 1 + sum(projection.get("ProjectionType") == "ALL" for projection in local)
    for hot in keys.over(_NEAR_10_GB / copies) if local else ():
        yield DataWarning(
            "large_collection",
            hot.key,
            hot.items_at_least,
            f"The partition key {quoted(hot.key)} has at least {size(hot.bytes_at_least)} of "
            "items, and their local index entries add to that. At 10 GB in all, its writes fail.",
        )


def index_warnings(found: Inspection, indexes: list[Index]) -> Iterator[DataWarning]:
    for index in indexes:
        coverage = index.coverage()
        name = coverage.name
        if coverage.invalid:
            yield DataWarning(
                "invalid_index_key",
                name,
                coverage.invalid,
                f"A key of the index {quoted(name)}, {index.keys}, is empty or of another type in "
                f"{counted(coverage.invalid)}. A table with that index refuses to write them.",
            )
        # A sparse index may well have nothing in a part of the table.
        certain = (found.complete and not found.partial) or index.description.get("ItemCount") == 0
        if certain and found.items and not coverage.items and not (found.filters or found.partial):
            yield DataWarning(
                "empty_index",
                name,
                0,
                f"The index {quoted(name)} covers nothing: no item "
                f"{'in the sample ' if found.sample else ''}has its key, {index.keys}.",
            )
