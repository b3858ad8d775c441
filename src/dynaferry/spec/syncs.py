"""The sources and targets that `sync` joins, and the options that each pair takes."""

import shlex
from collections.abc import Mapping

from dynaferry.base.errors import DynaferryError
from dynaferry.spec.addresses import ICEBERG, Address, refusal_for_source
from dynaferry.spec.commands import STREAM_SHAPING

_INTO_BACKUP = {
    *STREAM_SHAPING,
    *("enable_stream", "settle", "keep_days", "via_export", "segments"),
    *("max_rcu", "raise_rcu", "after_rcu", "workers", "ray", "from_connection", "to_connection"),
    *("dry_run", "job_id", "state", "resume", "restart", "metrics_port", "metrics_host"),
}
_NO_ACCESS = "the job has no access to the table"
_NOT_FROM_BACKUP = {
    **dict.fromkeys(
        ("reversible", "reverse_transform", "rollback"),
        f"{_NO_ACCESS}, so it cannot carry changes back",
    ),
    "audit": "an audit reads the stream, and so needs the table as its source",
    "close_stream": f"the backup needs that stream, and {_NO_ACCESS}",
    "enable_stream": "the job reads the backup's log, and no stream",
    "via_export": "the backfill reads the backup, and not the table",
    "segments": "the backfill reads the backup, and not the table",
    "verify": "it reads items of the table by key. A cut-over compares with the whole backup",
    "settle": "the sync that keeps the backup decides how long to wait for late changes",
}
_DATABASE, _ICEBERG = "a database", "an Iceberg table"
_HOLDING = {"database": _DATABASE, ICEBERG: _ICEBERG}
_ONLY_INTO = {
    **dict.fromkeys(("to_table", "entity", "column"), _DATABASE),
    **dict.fromkeys(("location", "commit_every", "partition_by"), _ICEBERG),
}
_FOR_TABLES = "it is for a DynamoDB table as the target"
_NOT_INTO_EITHER = {
    **dict.fromkeys(
        ("reversible", "reverse_transform", "rollback"),
        "that has no stream from which its changes could be carried back",
    ),
    **dict.fromkeys(
        ("like", "create_wcu", "create_rcu", "batch_size", "max_wcu", "raise_wcu", "after_wcu"),
        _FOR_TABLES,
    ),
    "one_way": "the job owns its tables, so they can have no rows of their own",
    "audit": "an audit needs two DynamoDB tables. `dynaferry changes` shows a table's late changes",
}
_NOT_INTO = {
    _DATABASE: _NOT_INTO_EITHER | {"to_connection": _FOR_TABLES},
    _ICEBERG: _NOT_INTO_EITHER
    | {"verify": "it reads rows by key. `dynaferry verify` and --cutover compare all rows"},
}


def check_sync(source: Address, target: Address, given: Mapping[str, str]) -> None:
    """`given` has the flag of each option that was given, by the option's name."""
    if source.is_table and target.is_folder:
        others = [flag for name, flag in given.items() if name not in _INTO_BACKUP]
        if others:
            raise DynaferryError(
                f"{others[0]} does not apply to a continuous backup. Leave it out."
            )
        return
    into = _HOLDING.get(target.kind, "")
    if not ((target.is_table or into) and (source.is_table or source.is_folder)):
        ends = (f"ddb://{one.reference}" if one.is_table else str(one) for one in (source, target))
        raise DynaferryError(
            "sync goes from a table to a table, a database, an Iceberg table or a folder whose "
            "name ends in /, or from such a folder to any of the others. For a continuous backup, "
            "add that /. For files: "
            f"dynaferry copy {shlex.join(ends)}"
        )
    if "keep_days" in given:
        raise DynaferryError(
            "--keep-days applies to a continuous backup, as a target whose name ends in /. Leave "
            "it out."
        )
    for name, flag in given.items():
        if reason := _NOT_INTO.get(into, {}).get(name):
            raise DynaferryError(
                f"{flag} does not apply to a sync into {into}, because {reason}. Leave it out."
            )
        if _ONLY_INTO.get(name, into) != into:
            raise DynaferryError(
                f"{flag} applies only to {_ONLY_INTO[name]} as the target. Leave it out."
            )
        if source.is_folder and name in _NOT_FROM_BACKUP:
            raise DynaferryError(
                f"{flag} does not apply to a sync from a continuous backup, because "
                f"{_NOT_FROM_BACKUP[name]}. Leave it out."
            )
        is_unused = name == "from_connection" and source.kind == "local"
        if is_unused or (name == "table" and source.is_table):
            raise DynaferryError(refusal_for_source(flag, str(source), target))
