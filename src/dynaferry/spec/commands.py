"""Which options each command takes. The command line offers these, and `JobSpec` refuses others."""

from dataclasses import fields
from typing import Literal

from dynaferry.base.options import (
    Check,
    Export,
    Follow,
    Format,
    Import,
    Inspect,
    Job,
    Mark,
    Pace,
    Period,
    Read,
    Rewind,
    Shape,
    Write,
)

Command = Literal[
    "copy",
    "run",
    "update",
    "delete",
    "undo",
    "rewind",
    "verify",
    "sync",
    "mark",
    "export",
    "import",
    "inspect",
    "read",
    "query",
    "changes",
]
# These commands write to no target, unless `verify` is asked to repair.
READ_ONLY = ("verify", "inspect", "read", "query", "changes")


def _every(group: type, *but: str) -> tuple[str, ...]:
    return tuple(option.name for option in fields(group) if option.name not in but)


READING = (
    *("from_format", "encoding", "delimiter", "quote", "escape", "columns", "null"),
    *("skip_rows", "sheet", "array"),
)
EXPRESSIONS = (
    "filter_expression",
    "key_condition_expression",
    "expression_attribute_names",
    "expression_attribute_values",
)
# These options work on a single change of a stream, with no view of the other records.
STREAM_SHAPING = _every(Shape, "infer", "empty", "limit", "delete_where")
# Masks are left out because their key must not be stored in a Lambda function's settings.
LAMBDA_SHAPING = tuple(name for name in STREAM_SHAPING if name != "mask")

_COPY: dict[type, tuple[str, ...]] = {
    group: _every(group) for group in (Format, Read, Shape, Write, Pace, Job)
}
_READ: dict[type, tuple[str, ...]] = {
    Shape: _every(Shape, "delete_where"),
    Format: READING,
    Read: _every(Read, "via_export", "incremental"),
    Pace: ("max_rcu", "raise_rcu", "after_rcu", "workers", "ray"),
}
_EVERY_JOB = ("job_id", "state", "metrics_port", "metrics_host")
_FINDING = (*EXPRESSIONS, "index", "segments")

OPTIONS: dict[Command, dict[type, tuple[str, ...]]] = {
    "copy": _COPY,
    "run": _COPY | {Format: (*READING, "overwrite")},
    "update": {
        Shape: _every(Shape, "infer", "empty", "delete_where"),
        Write: ("update_expression", "at_least_once"),
        Read: _FINDING,
        Pace: _every(Pace),
        Job: _every(Job, "max_deletes"),
    },
    "delete": {
        Shape: ("where", "limit", "lists"),
        Write: ("mode",),
        Read: _FINDING,
        Pace: _every(Pace),
        Job: _every(Job),
    },
    "undo": {Pace: _every(Pace, "workers", "ray"), Job: _every(Job, "undo_log", "max_rejects")},
    "rewind": {
        Rewind: _every(Rewind),
        Shape: ("where", "lists"),
        Pace: _every(Pace, "workers", "ray"),
        Job: _every(Job, "max_rejects"),
    },
    "verify": {
        Check: _every(Check),
        Write: ("to_table", "entity", "column"),
        Format: (*READING, "overwrite"),
        Read: _every(Read, "via_export", "incremental"),
        Shape: _every(Shape),
        Pace: _every(Pace),
        Job: (*_EVERY_JOB, "dry_run", "rejects", "max_rejects", "max_deletes", "undo_log"),
    },
    "sync": {
        Follow: _every(Follow),
        Read: ("via_export", "segments", "table"),
        Shape: STREAM_SHAPING,
        Write: (
            *("create", "key", "sort_key", "like", "create_wcu", "create_rcu", "batch_size"),
            *("to_table", "entity", "column", "location"),
        ),
        Format: ("partition_by",),
        Pace: _every(Pace),
        Job: _every(Job, "undo_log"),
    },
    "mark": {
        Mark: _every(Mark),
        Read: (*EXPRESSIONS, "index", "eventually_consistent", "segments"),
        Pace: _every(Pace, "workers", "ray"),
        Job: _every(Job, "dry_run", "max_deletes", "undo_log"),
    },
    "inspect": {
        Inspect: _every(Inspect),
        Shape: ("where", "lists", "types", "date_format", "decimal_comma"),
        Format: READING,
        Read: _every(Read, "via_export", "incremental", "order_key"),
        Pace: ("max_rcu", "raise_rcu", "workers"),
    },
    "read": _READ,
    "query": _READ,
    "changes": {Period: _every(Period), Shape: ("where", "lists"), Read: ("table",)},
    "export": {
        Export: _every(Export),
        Read: EXPRESSIONS,
        Job: (*_EVERY_JOB, "resume", "restart"),
    },
    "import": {
        Import: _every(Import),
        Format: ("from_format", "delimiter"),
        Write: ("create", "key", "sort_key", "like"),
        Job: (*_EVERY_JOB, "resume", "restart"),
    },
}
