"""The sources and targets that `sync` joins, and the options that each pair takes."""

import shlex
from collections.abc import Mapping

from dynaferry.base.errors import DynaferryError
from dynaferry.spec.addresses import Address
from dynaferry.spec.commands import STREAM_SHAPING

_INTO_BACKUP = {
    *STREAM_SHAPING,
    *("enable_stream", "settle", "keep_days", "via_export", "segments"),
    *("max_rcu", "raise_rcu", "after_rcu", "workers", "ray", "from_connection", "to_connection"),
    *("dry_run", "job_id", "state", "resume", "restart", "metrics_port", "metrics_host"),
}


def check_sync(source: Address, target: Address, given: Mapping[str, str]) -> None:
    """`given` has the flag of each option that was given, by the option's name."""
    if source.is_table and target.is_folder:
        others = [flag for name, flag in given.items() if name not in _INTO_BACKUP]
        if others:
            raise DynaferryError(
                f"{others[0]} does not apply to a continuous backup. Leave it out."
            )
    elif not (source.is_table and target.is_table):
        ends = (f"ddb://{one.reference}" if one.is_table else str(one) for one in (source, target))
        raise DynaferryError(
            "sync goes from a table to a table, or to a folder whose name ends in /. For files: "
            f"dynaferry copy {shlex.join(ends)}"
        )
    elif "keep_days" in given:
        raise DynaferryError(
            "--keep-days applies to a continuous backup, whose name ends in /. Leave it out."
        )
