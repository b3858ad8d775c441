"""Adding up the results of many tables into one result."""

from dataclasses import fields, replace
from typing import Any

from dynaferry.model.results import Comparison, Estimate, Summary, TableResult
from dynaferry.state.value_lists import ValueLists


def total_summary(tables: list[TableResult[Any]], seconds: float) -> Summary:
    results = [table.result for table in tables if isinstance(table.result, Summary)]
    comparisons = [result.comparison for result in results if result.comparison]
    estimates = [result.estimate for result in results if result.estimate]
    return Summary(
        **_sums(Summary, results),
        rejects_file=None,
        seconds=round(seconds, 3),
        collided=any(result.collided for result in results),
        comparison=Comparison(
            **_sums(Comparison, comparisons), of_deleted_keys=comparisons[0].of_deleted_keys
        )
        if comparisons
        else None,
        estimate=_total_estimate(estimates) if estimates else None,
        tables=tables,
    )


def total_comparison(tables: list[TableResult[Any]]) -> Comparison:
    results = [table.result for table in tables if isinstance(table.result, Comparison)]
    total = Comparison(**_sums(Comparison, results), tables=tables)
    if any(result.would_repair is not None for result in results):
        total.would_repair = sum(result.would_repair or 0 for result in results)
        total.would_delete = sum(result.would_delete or 0 for result in results)
    return total


def take_unmatched(tables: list[TableResult[Any]], paths: list[str]) -> list[str]:
    """Return the paths that no table matched, and clear each table's own list of them.

    It is not an error for a single table to lack a path.
    """
    results = [table.result for table in tables if table.result]
    with_records = [result for result in results if _has_records(result)]
    unmatched = [path for path in paths if all(path in one.unmatched for one in with_records)]
    for result in results:
        result.unmatched = []
    return unmatched if with_records else []


def take_values_not_found(
    tables: list[TableResult[Any]], lists: ValueLists, total: Summary | Comparison
) -> None:
    """Report the values of an `IN @FILE` that no table had, in place of each table's own."""
    results = [table.result for table in tables if table.result]
    found, total.values_not_found = 0, 0
    for result in results:
        found |= int.from_bytes(result._values_found)
        result.values_not_found, result.first_values_not_found = 0, []
    # A table that has failed, or was cut short by --limit, may have any of them.
    if len(results) == len(tables) and all(result._values_found for result in results):
        lists.report(found.to_bytes(lists.count // 8 + 1), total)


def _has_records(result: Summary | Comparison) -> bool:
    if isinstance(result, Summary):
        return result.read > result.rejected
    return bool(result.same + result.different + result.missing or result.unmatched)


def _total_estimate(estimates: list[Estimate]) -> Estimate:
    seconds = [one.seconds for one in estimates if one.seconds is not None]
    return replace(
        estimates[0],
        **_sums(Estimate, estimates),
        from_sample=any(one.from_sample for one in estimates),
        seconds=max(seconds, default=None),
        dollars=sum(one.dollars for one in estimates),
        hottest_keys=[],
        first_items=[],
        advice=[],
    )


def _sums(kind: type, results: list[Any]) -> dict[str, Any]:
    counts = [field.name for field in fields(kind) if field.type is int]
    return {name: sum(getattr(result, name) for result in results) for name in counts}
