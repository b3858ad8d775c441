"""The sources and targets that `sync` joins, and the options that each pair takes."""

import shlex
from collections.abc import Mapping

from dynaferry.base.errors import DynaferryError
from dynaferry.spec.addresses import Address, refusal_for_source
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
_ONLY_INTO_DATABASE = ("to_table", "entity", "column")
_NOT_INTO_DATABASE = {
    **dict.fromkeys(
        ("reversible", "reverse_transform", "rollback"),
        "a database has no stream from which its changes could be carried back",
    ),
    **dict.fromkeys(
        (
            *("like", "create_wcu", "create_rcu", "batch_size"),
            *("max_wcu", "raise_wcu", "after_wcu", "to_connection"),
        ),
        "it is for a DynamoDB table as the target",
    ),
    "one_way": "the job owns its tables, so they can have no rows of their own",
    "audit": "an audit needs two DynamoDB tables. `dynaferry changes` shows a table's late changes",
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
    is_database = target.kind == "database"
    if not ((target.is_table or is_database) and (source.is_table or source.is_folder)):
        ends = (f"ddb://{one.reference}" if one.is_table else str(one) for one in (source, target))
        raise DynaferryError(
            "sync goes from a table to a table, to a database, or to a folder whose name ends in "
            "/, or from such a folder to a table or a database. For a continuous backup, add that "
            "/. For files: "
            f"dynaferry copy {shlex.join(ends)}"
        )
    if "keep_days" in given:
        raise DynaferryError(
            "--keep-days applies to a continuous backup, as a target whose name ends in /. Leave "
            "it out."
        )
    for name, flag in given.items():
        if is_database and name in _NOT_INTO_DATABASE:
            raise DynaferryError(
                f"{flag} does not apply to a sync into a database, because "
                f"{_NOT_INTO_DATABASE[name]}. Leave it out."
            )
        if not is_database and name in _ONLY_INTO_DATABASE:
            raise DynaferryError(f"{flag} applies only to a database as the target. Leave it out.")
        if source.is_folder and name in _NOT_FROM_BACKUP:
            raise DynaferryError(
                f"{flag} does not apply to a sync from a continuous backup, because "
                f"{_NOT_FROM_BACKUP[name]}. Leave it out."
            )
        is_unused = name == "from_connection" and source.kind == "local"
        if is_unused or (name == "table" and source.is_table):
            raise DynaferryError(refusal_for_source(flag, str(source), target))
