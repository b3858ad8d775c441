"""Converts results to the JSON that `--json` prints."""

import json
from dataclasses import asdict
from typing import Any

from msgspec import Raw

from dynaferry.model.results import (
    Comparison,
    Cutover,
    ExportStatus,
    Summary,
    TableResult,
)
from dynaferry.model.values import to_base64

_SUMMARY_FIELDS = (
    "read",
    "written",
    "deleted",
    "skipped",
    "rejected",
    "repeated_keys",
    "rejects_file",
    "seconds",
)
_COMPARISON_FIELDS = ("same", "different", "missing", "extra", "repaired")
_OPTIONAL_COMPARISON_FIELDS = (
    "deleted",
    "not_deleted",
    "conflicts",
    "rejected",
    "collisions",
    "target_rejected",
    "target_collisions",
    "ignored",
    "expired",
    "tables_passed_over",
    "files_passed_over",
    "rows_passed_over",
    "columns_passed_over",
    "unmatched",
    "values_not_found",
    "first_values_not_found",
    "rejects_file",
)


def json_text(document: Any, max_length: int | None = None) -> str:
    text = json.dumps(document, ensure_ascii=False, default=to_base64)
    return text if max_length is None or len(text) <= max_length else text[:max_length] + "…"


def document_text(document: dict[str, Any]) -> str:
    """Write an object, some of whose values may be JSON already, so that they lose no digit."""
    members = (
        f"{json_text(name)}: {bytes(one).decode() if isinstance(one, Raw) else json_text(one)}"
        for name, one in document.items()
    )
    return f"{{{', '.join(members)}}}"


def summary_json(summary: Summary) -> dict[str, Any]:
    optional = {
        "formulas_guarded": summary.formulas_guarded,
        "athena_ddl": summary.athena_ddl,
        "overflowed": summary.overflowed or None,
        "rows_by_table": summary.rows_by_table or None,
        "create_statements": summary.create_statements or None,
        "tables_passed_over": summary.tables_passed_over or None,
        "files_passed_over": summary.files_passed_over or None,
        "rows_passed_over": summary.rows_passed_over or None,
        "columns_passed_over": summary.columns_passed_over or None,
        "guards_removed": summary.guards_removed or None,
        "unmatched": summary.unmatched or None,
        "values_not_found": summary.values_not_found or None,
        "first_values_not_found": summary.first_values_not_found or None,
        "differing_columns": summary.differing_columns or None,
        "at": summary.at,
        "until": summary.until,
        "expired": summary.expired,
        "backup": summary.backup,
        "removed_backups": summary.removed_backups or None,
        "spared_backups": summary.spared_backups or None,
        "age": summary.age,
        "finished_at": summary.finished_at,
        "counted_twice": summary.counted_twice or None,
        "counted_twice_file": summary.counted_twice_file,
        "earlier_rejects_files": summary.earlier_rejects_files or None,
        "verify": summary.comparison and comparison_json(summary.comparison),
        "tables": list(map(_table_json, summary.tables)) or None,
    }
    fixed = {name: getattr(summary, name) for name in _SUMMARY_FIELDS}
    return fixed | {name: value for name, value in optional.items() if value is not None}


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    names = list(_COMPARISON_FIELDS)
    names += [name for name in _OPTIONAL_COMPARISON_FIELDS if getattr(comparison, name)]
    if comparison.would_repair is not None:
        names += ["would_repair", "would_delete"]
    tables = {"tables": list(map(_table_json, comparison.tables))} if comparison.tables else {}
    return {name: getattr(comparison, name) for name in names} | tables


def _table_json(table: TableResult[Any]) -> dict[str, Any]:
    document = {name: value for name, value in vars(table).items() if value and name != "result"}
    if isinstance(table.result, Summary):
        document |= summary_json(table.result)
    elif table.result:
        document |= comparison_json(table.result)
    return document | {"ok": table.ok}


def cutover_json(cutover: Cutover) -> dict[str, Any]:
    document: dict[str, Any] = {"safe": cutover.safe, "reason": cutover.reason}
    if cutover.backfill:
        return document | summary_json(cutover.backfill)
    if cutover.kind == "audit":
        return document | {"late": cutover.late, "changes": list(map(asdict, cutover.late_changes))}
    document["short"] = cutover.short
    if cutover.kind == "rollback":
        document |= {"left_behind": cutover.left_behind, "keys": cutover.first_left_behind}
    return document | (comparison_json(cutover.comparison) if cutover.comparison else {})


def exports_json(exports: list[ExportStatus]) -> dict[str, Any]:
    return {"exports": [asdict(export) for export in exports]}
