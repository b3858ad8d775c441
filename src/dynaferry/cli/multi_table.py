"""Prints the result of a job that has several tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dynaferry.base.wording import counted
from dynaferry.cli import output
from dynaferry.cli.console import Console
from dynaferry.model.results import Comparison, Summary, TableResult


def show_tables(total: Summary | Comparison, console: Console) -> None:
    """Print a line for each table, with any details that need attention, and then the totals."""
    tables: Sequence[TableResult[Any]] = total.tables
    for table in sorted(tables, key=lambda table: not table.ok):
        (console.note if table.ok else console.say)(f"{table.name}: {_outcome(table)}")
        if table.problem and table.result:
            console.say(f"  {table.problem}")
        with console.indented():
            if isinstance(table.result, Summary):
                _show_summary_details(table.result, console)
            elif table.result:
                output.show_differences(table.result, console)
                output.show_comparison_details(table.result, console)
    if isinstance(total, Comparison):
        (console.note if total.ok else console.say)(
            f"Compared {counted(len(total.tables), 'table')}: {output.compared(total)}."
        )
        of_all = Comparison(
            unmatched=total.unmatched,
            values_not_found=total.values_not_found,
            first_values_not_found=total.first_values_not_found,
        )
        output.show_comparison_details(of_all, console)
        return
    # These details have already been printed under each table.
    output.show_summary(replace(total, repeated_keys=0, collided=False, guards_removed=0), console)


def _outcome(table: TableResult[Any]) -> str:
    if isinstance(table.result, Summary):
        estimate = table.result.estimate
        if estimate and estimate.from_sample and estimate.items > table.result.read:
            return f"{output.outcomes(table.result)}, in a sample of about {estimate.items:,}"
        return output.outcomes(table.result)
    if table.result:
        return output.compared(table.result)
    return f"failed. {table.error}" if table.error else f"left out. {table.problem}"


def _show_summary_details(summary: Summary, console: Console) -> None:
    comparison = summary.comparison if summary.comparison and not summary.comparison.ok else None
    quiet = replace(summary, backup=None, age=None, estimate=None, comparison=comparison)
    output.show_summary_details(quiet, console)
    for advice in summary.estimate.advice if summary.estimate else ():
        console.note(advice)
