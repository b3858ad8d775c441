"""Prints the results of jobs as sentences."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dynaferry.base.errors import quoted
from dynaferry.base.reporting import duration, restorable_in_words
from dynaferry.base.wording import counted
from dynaferry.cli.console import Console
from dynaferry.cli.differences import attribute_lines, key_in_words
from dynaferry.cli.json_output import json_text
from dynaferry.model.results import (
    Comparison,
    Cutover,
    Estimate,
    ExportStatus,
    ImportSummary,
    Summary,
)

_STALE_SECONDS = 3600
_KEYS_SHOWN = 10


def outcomes(summary: Summary) -> str:
    counts = {n: getattr(summary, n) for n in ("written", "deleted", "skipped", "rejected")}
    always = None if summary.in_place or summary.deleted else "written"
    # DynamoDB does not say whether a plain delete found an item.
    words = {} if summary.in_place else {"deleted": "deleted or already absent"}
    text = ", ".join(
        f"{n:,} {words.get(name, name)}" for name, n in counts.items() if n or name == always
    )
    if summary.in_place and not (summary.written or summary.deleted):
        return ", ".join(filter(None, ["no change", text]))
    return text


def show_summary(summary: Summary, console: Console) -> None:
    say, records = console.note if summary.ok else console.say, counted(summary.read, "record")
    if summary.tables:
        records += f" of {counted(sum(bool(table.result) for table in summary.tables), 'table')}"
    if summary.estimate:
        say(f"Dry run, so nothing was written. Of {records} there would be {outcomes(summary)}.")
    else:
        say(f"Read {records} in {duration(summary.seconds)}: {outcomes(summary)}.")
    show_summary_details(summary, console)


def show_statements(summary: Summary, console: Console) -> None:
    for statement in (summary.athena_ddl or "", *summary.create_statements):
        for line in statement.splitlines():
            console.result(line)


def show_summary_details(summary: Summary, console: Console) -> None:
    say = console.note if summary.ok else console.say
    if summary.backup:
        console.note(f"The backup is in {summary.backup}")
    if summary.removed_backups:
        console.note(f"Removed {counted(len(summary.removed_backups), 'older backup')}.")
    _show_ignored(summary, console)
    if summary.rows_by_table:
        rows = (f"{count:,} to {name}" for name, count in summary.rows_by_table.items())
        console.note(f"Rows written: {', '.join(rows)}.")
    if summary.overflowed:
        # The empty name stands for all the attributes past a limit.
        most = [pair for pair in Counter(summary.overflowed).most_common(6) if pair[0]][:5]
        console.note(
            f"Kept {counted(sum(summary.overflowed.values()), 'value')} in dynaferry_overflow, as "
            f"no column holds them exactly: {', '.join(f'{n:,} of {quoted(a)}' for a, n in most)}."
        )
    if summary.expired:
        console.note(f"Ignored {counted(summary.expired, 'delete')} by the table's TTL.")
    if summary.guards_removed:
        cells = counted(summary.guards_removed, "cell")
        console.note(f"The leading ' that guards against formulas was removed from {cells}.")
    reloadable = not summary.in_place and summary.mask_key != "random"
    file = summary.rejects_file if reloadable else None
    _show_rejects(summary.first_rejects, summary.rejected, file, console)
    if summary.rejects_file and not reloadable:
        say(f"Each rejected item is listed, with the reason, in {_relative(summary.rejects_file)}.")
    if summary.mask_key and summary.rejects_file:
        say("That file has the records as they were read: it is not masked.")
    for file in summary.earlier_rejects_files:
        say(
            f"Earlier rejects went to {file}, which has been changed or removed since. Load them "
            "too, unless you already have."
        )
    if summary.age is not None and summary.age > _STALE_SECONDS:
        # Under a scheduler, what looks like today's run may only have finished yesterday's.
        console.say(
            f"This finished a job that began {duration(summary.age)} ago, so some of what it read "
            "is that old."
        )
    if summary.counted_twice_file:
        say(
            f"Before it stopped, the job updated {counted(summary.counted_twice)} from records "
            "that have since been removed or given another key. A record whose key changed has "
            "updated both its old item and its new one. Check the items in "
            f"{summary.counted_twice_file}."
        )
    if summary.unmatched:
        say(_unmatched_paths_message(summary.unmatched))
    if summary.collided:
        say(
            f"{counted(summary.repeated_keys, 'item')} got the key of another, and chance decided "
            "which was kept. Use a key that is unique, or give --allow-collisions."
        )
    elif summary.repeated_keys:
        say(
            f"{counted(summary.repeated_keys, 'record')} repeated an earlier key; they took effect "
            "in input order."
        )
    if summary.formulas_guarded:
        say(
            f"{counted(summary.formulas_guarded, 'cell')} got a leading ', which stops a "
            "spreadsheet from running a formula. --no-formula-guard leaves it out."
        )
    if summary.estimate:
        _show_estimate(summary.estimate, console)
    if summary.comparison:
        show_comparison(summary.comparison, console, rejects=False)


def _show_ignored(result: Summary | Comparison, console: Console) -> None:
    counts = {
        "file": result.files_passed_over,
        "row": result.rows_passed_over,
        "column": len(result.columns_passed_over),
    }
    if parts := [counted(count, noun) for noun, count in counts.items() if count]:
        console.note(f"Ignored {', '.join(parts)}.")
    if result.values_not_found:
        console.say(f"{counted(result.values_not_found, 'listed value')} matched nothing:")
        for texts in result.first_values_not_found[:_KEYS_SHOWN]:
            console.say(f"  {', '.join(map(quoted, texts))}")
        if len(result.first_values_not_found) > _KEYS_SHOWN:
            more = result.values_not_found - _KEYS_SHOWN
            console.say(f"  and {more:,} more; --json lists the first 1,000")


def _unmatched_paths_message(paths: list[str]) -> str:
    return (
        f"No record has {', '.join(map(quoted, paths))}, which --select, --drop or --mask names. "
        "Check the spelling: the attribute that you meant may have been left out, or copied "
        "without being dropped or masked."
    )


def _show_rejects(
    first: list[dict[str, Any]], count: int, file: str | None, console: Console
) -> None:
    for reject in first:
        line = f", line {reject['line']}" if reject["line"] else ""
        console.say(f"  {reject['file']}{line}: {reject['reason'][:300]}")
    if count > len(first) > 0:
        console.say(f"  and {count - len(first):,} more")
    if file:
        console.say(
            f"The rejects are in {_relative(file)}. Fix them there, and load that file with the "
            "same options."
        )


def _relative(file: str) -> str:
    return file.removeprefix(f"{Path.cwd()}{os.sep}")


def _show_estimate(estimate: Estimate, console: Console) -> None:
    for before, after in estimate.first_changes:
        verb = "delete" if after is None else "create" if before is None else "change"
        console.note(f"  {verb} {key_in_words(before or after or {}, estimate.key_names)}")
        for line in attribute_lines(before, after, estimate.key_names):
            console.note(f"    {line}")
    for item in estimate.first_items:
        console.note(f"  {json_text(item, 300)}")
    if estimate.hottest_keys:
        console.note(
            "Hottest partition keys: "
            + ", ".join(f"{json_text(key, 60)} ({count:,})" for key, count in estimate.hottest_keys)
        )
    if estimate.seconds is not None:
        console.note(
            f"Estimate for {counted(estimate.items, 'item')}: "
            f"{counted(estimate.write_units, 'write unit')} (indexes included), "
            f"{counted(estimate.read_units, 'read unit')}, "
            f"{duration(estimate.seconds)} at the table's pace, and "
            f"{'under $0.01' if estimate.dollars < 0.01 else f'${estimate.dollars:,.2f}'} at "
            f"us-east-1 prices of {estimate.prices_of}."
        )
    for advice in estimate.advice:
        console.note(advice)


def compared(comparison: Comparison) -> str:
    if comparison.of_deleted_keys:
        return f"{counted(comparison.same, 'key')} gone, {comparison.extra:,} still there"
    return ", ".join(
        f"{getattr(comparison, name):,} {name}"
        for name in ("same", "different", "missing", "extra")
    )


def show_comparison(comparison: Comparison, console: Console, rejects: bool = True) -> None:
    show_differences(comparison, console)
    (console.note if comparison.ok else console.say)(f"Compared: {compared(comparison)}.")
    show_comparison_details(comparison, console, rejects)


def show_differences(comparison: Comparison, console: Console) -> None:
    say = console.note if comparison.ok else console.say
    for difference in comparison.first_differences:
        say(f"{difference.kind}: {json_text(difference.key, 200)}")
        for name in difference.attributes[:10]:
            in_source, in_target = (
                "absent" if name not in (item or {}) else json_text((item or {})[name], 100)
                for item in (difference.expected, difference.actual)
            )
            say(
                f"  {name}: {in_source} in the source, {in_target} in the target"
                if difference.expected
                else f"  {name}"
            )


def show_comparison_details(comparison: Comparison, console: Console, rejects: bool = True) -> None:
    say = console.note if comparison.ok else console.say
    _show_ignored(comparison, console)
    if comparison.ignored:
        say(f"Ignored {counted(comparison.ignored, 'item')} that only the target has.")
    if comparison.expired:
        say(f"Ignored {counted(comparison.expired, 'expired item')}.")
    for line in _repair_lines(comparison):
        say(line)
    if comparison.unmatched:
        say(_unmatched_paths_message(comparison.unmatched))
    if comparison.collisions:
        say(f"{counted(comparison.collisions, 'source item')} would get the key of another.")
    if comparison.rejected and rejects:
        say(f"{counted(comparison.rejected, 'source record')} could not be compared:")
        _show_rejects(
            comparison.first_rejects, comparison.rejected, comparison.rejects_file, console
        )
    if comparison.target_collisions:
        say(f"{counted(comparison.target_collisions, 'target item')} had the key of another.")
    if comparison.target_rejected:
        say(f"{counted(comparison.target_rejected, 'target record')} could not be compared:")
        _show_rejects(comparison.first_target_rejects, comparison.target_rejected, None, console)


def _repair_lines(comparison: Comparison) -> Iterator[str]:
    if comparison.would_repair is not None:
        deleted = comparison.would_delete or 0
        yield (
            f"Dry run, so nothing was changed. A repair would write "
            f"{counted(comparison.would_repair - deleted, 'item')} and delete {deleted:,}."
        )
    elif comparison.repaired:
        written = comparison.repaired - comparison.deleted
        yield f"Repaired: {written:,} written, {comparison.deleted:,} deleted."
    if comparison.not_deleted:
        outcome = "It would be refused." if comparison.would_delete else "Nothing is deleted."
        yield f"{outcome} {comparison.not_deleted}"
    if comparison.conflicts:
        yield (
            f"{counted(comparison.conflicts, 'item')} changed during the repair, and may still "
            "differ. Run verify without --repair to see how."
        )


def show_cutover(cutover: Cutover, console: Console) -> None:
    if cutover.backfill:
        show_statements(cutover.backfill, console)
        show_summary(cutover.backfill, console)
        console.note(cutover.reason)
        return
    say, comparison = console.note if cutover.safe else console.say, cutover.comparison
    if comparison and not (cutover.short and comparison.ok):
        show_comparison(comparison, console)
    elif comparison and comparison.ignored:
        say(f"Ignored {counted(comparison.ignored, 'item')} that only the target has.")
    for change in cutover.late_changes[:_KEYS_SHOWN]:
        when = "after" if change.after_switch else "before"
        say(f"{change.event} at {change.time}, {when} the switch: {json_text(change.key, 200)}")
    if cutover.late > _KEYS_SHOWN:
        say(f"and {cutover.late - _KEYS_SHOWN:,} more; --json lists the first 1,000")
    if cutover.left_behind:
        shown = cutover.first_left_behind[:_KEYS_SHOWN]
        console.say(f"Not carried back: {counted(cutover.left_behind, 'item')} of the new table.")
        for key in shown:
            console.say(f"  {json_text(key, 200)}")
        if cutover.left_behind > len(shown):
            console.say(
                f"  and {cutover.left_behind - len(shown):,} more; --json lists up to 1,000"
            )
    if cutover.kind == "audit":
        say(cutover.reason)
    elif not cutover.safe:
        say(f"Do not switch yet. {cutover.reason}")
    else:
        say(f"{'Rolled back' if cutover.kind == 'rollback' else 'Cut over'}. {cutover.reason}")


def show_exports(exports: list[ExportStatus], console: Console, listing: bool) -> None:
    if listing and not exports:
        console.note("DynamoDB has no record of an export of this table.")
    for export in exports:
        covers = f"{export.since} to {export.time}" if export.since else export.time or "now"
        items = "" if export.items is None else f", {counted(export.items, 'item')}"
        if listing:
            console.result(f"{export.status:11}  {covers}{items}  {export.location}")
        else:
            console.note(f"{export.status.replace('_', ' ').capitalize()}: {covers}{items}.")
            console.result(export.location)


def show_import(summary: ImportSummary, console: Console) -> None:
    say = console.note if summary.ok else console.say
    say(
        f"DynamoDB processed {counted(summary.processed, 'item')}: {summary.imported:,} loaded, "
        f"{counted(summary.errors, 'error')}."
    )
    if not summary.ok and summary.processed + summary.errors:
        say(
            "The table lacks the items with errors, and after an unreadable line perhaps the "
            f"rest of that file. See {summary.errors_at}."
        )
    elif not summary.ok:
        say("The objects held no items. Check the prefix and the format.")


def position_line(position: dict[str, Any]) -> str:
    values, held = (", ".join(map(str, position[name] or ())) for name in ("values", "held"))
    line = f"{position['id']}  position  {position['title']}: {values or 'the start'}"
    return f"{line}; a run that had rejects reached {held}" if held else line


def finished_line(job: dict[str, Any]) -> str:
    line = f"{job['id']}  done     {_job_title(job)}: ended at {job['ended']}, {job['read']:,} read"
    return f"{line}, {job['rejected']:,} rejected" if job["rejected"] else line


def _job_title(job: dict[str, Any]) -> str:
    name = f" --job-id {job['name']}" if job.get("name") else ""
    return f"{job.get('title', '')}{name}"


def job_line(job: dict[str, Any]) -> str:
    phase = job.get("phase", "Starting")
    state = (
        "paused"
        if job["running"] and job.get("paused")
        else "running"
        if job["running"]
        else "done"
        if phase in ("Cut over", "Rolled back")
        else "stopped"
    )
    parts = [
        phase + ("" if job.get("progress") is None else f" {job['progress']:.0%}"),
        f"{job.get('read', 0):,} read",
    ]
    if job.get("rejected"):
        parts.append(f"{job['rejected']:,} rejected")
    if job.get("lag") is not None:
        parts.append(f"lag {job['lag']:.0f} s")
        if "spool_records" in job:
            size = job["spool_bytes"] / 2**20
            parts.append(f"spool {job['spool_records']:,} changes ({size:,.1f} MB)")
    if "restorable" in job:
        parts.append(restorable_in_words(job["restorable"]))
    if job["running"] and job.get("verification"):
        parts.append(job["verification"])
    if job["running"] and job.get("trouble"):
        parts.append(f"held up: {job['trouble']}")
    return f"{job['id']}  {state:7}  {_job_title(job)}: {', '.join(parts)}"
