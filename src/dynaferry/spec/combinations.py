"""Refusing options that need another one, or that contradict one."""

from collections.abc import Mapping

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Write
from dynaferry.spec.addresses import Address
from dynaferry.spec.commands import Command

# Each of these options has an effect only together with one of those listed for it.
_NEEDS = {
    "sort_key": ("key",),
    "like": ("create",),
    "location": ("create",),
    "create_wcu": ("create",),
    "create_rcu": ("create",),
    "delete_extra": ("repair",),
    "metrics_host": ("metrics_port",),
    "accelerated": ("bulk_put",),
    "errors_to": ("bulk_put",),
    "close_stream": ("cutover", "rollback"),
    "reverse_transform": ("reversible", "rollback"),
}
_VERIFY_NEEDS = _NEEDS | {
    "max_deletes": ("delete_extra",),
    "undo_log": ("repair",),
    "job_id": ("repair",),
}
_NEEDS_OF = {"verify": _VERIFY_NEEDS, "export": _NEEDS | {"until": ("since",)}}
_CONTRADICTIONS = (
    ("resume", "restart"),
    ("delete_extra", "one_way"),
    ("at", "since"),
    ("all", "sample"),
    ("bulk_put", "key"),
    ("bulk_put", "create"),
    ("segments", "key_condition_expression"),
    ("via_export", "index"),
    ("incremental", "order_key"),
    ("dry_run", "cutover"),
    ("dry_run", "rollback"),
    ("dry_run", "audit"),
    ("cutover", "rollback"),
    ("cutover", "audit"),
    ("rollback", "audit"),
    ("rollback", "restart"),
    ("audit", "restart"),
    ("settle", "close_stream"),
    ("mask", "reversible"),
    ("mask", "rollback"),
    ("verify", "newer_by"),
    ("verify", "update_expression"),
)


def check_combinations(
    command: Command, given: Mapping[str, str], write: Write, target: Address
) -> None:
    """`given` has the flag of each option that was given, by the option's name."""
    for name, needed in _NEEDS_OF.get(command, _NEEDS).items():
        if name in given and not given.keys() & needed:
            flags = " or ".join("--" + other.replace("_", "-") for other in needed)
            raise DynaferryError(f"{given[name]} needs {flags}. Give both, or neither.")
    for first, second in _CONTRADICTIONS:
        if first in given and second in given:
            raise DynaferryError(
                f"{given[first]} and {given[second]} contradict each other. Choose one."
            )
    if "verify" in given and write.mode not in ("replace", "delete"):
        raise DynaferryError(
            f"--verify compares whole items, so it cannot go with --mode {write.mode}. Leave "
            "it out."
        )
    if write.newer_by and write.mode == "insert":
        raise DynaferryError(
            "--mode insert never writes over an item, so --newer-by does not apply. Choose one."
        )
    if write.update_expression is not None and write.mode in ("insert", "delete"):
        raise DynaferryError(f"--update-expression cannot go with --mode {write.mode}. Choose one.")
    if "delete_where" in given and write.mode == "delete":
        raise DynaferryError(
            "--mode delete deletes the item of every record. Leave it out to write the records "
            "that --delete-where does not match, or give --where in its place to skip them."
        )
    if "incremental" in given and not target.is_table:
        raise DynaferryError(
            f"--incremental adds rows to a table, and {target} is not one. For a file, "
            "choose the rows with --query."
        )
    if write.batch_size > 25:
        raise DynaferryError("--batch-size is from 1 to 25.")
