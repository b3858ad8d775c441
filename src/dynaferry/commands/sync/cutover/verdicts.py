"""The messages of a cut-over: what it proved and assumed, or what to do next."""

from dynaferry.aws.tables import Table
from dynaferry.base.reporting import duration
from dynaferry.commands.sync.cutover.requests import Request
from dynaferry.model.results import Comparison
from dynaferry.state.migration_records import MigrationRecord

NOT_FOLLOWING_BACK = (
    "No job is running to carry changes back: to keep the way back, run this within a day, "
    "without --cutover or --restart."
)


def proof(
    target: object, *, baseline_items: int | None, settled: float | None, rollback: bool
) -> str:
    """Say what a safe switch has proved. `settled` is `None` if the stream was read to its end."""
    safe = f"It is safe to switch{' back' if rollback else ''}."
    if baseline_items is None:
        read = "read to its end" if settled is None else "drained"
        return f"The stream is {read} and the target matches the source. {safe}"
    applied, late = "every change up to the end of the stream", ""
    if settled is not None:
        applied = "every change that was received"
        late = f" the stream showed each change within {duration(settled)},"
    return (
        f"Every key matched, in the full comparison of {baseline_items:,} items or after it last "
        f"changed, and {applied} is applied; this assumes that the writers have stopped,{late} "
        f"nobody else writes these keys in {target}, and no timed-out write lands later. {safe}"
    )


def still_arriving(source: Table | str, request: Request) -> str:
    return (
        f"Changes are still arriving at {source}. Stop its writers, and run {_flag(request)} again."
    )


def stream_is_off(table: Table | str, rollback: bool) -> str:
    otherwise = "sync the other way" if rollback else "start over with --restart --enable-stream"
    return (
        f"The stream of {table} is off now, so the job follows it no further, and another attempt "
        f"compares the tables in full. If its writers start again, {otherwise}."
    )


def difference(
    comparison: Comparison, request: Request, record: MigrationRecord, rejects_file: str | None
) -> str:
    again = f"Then run {_flag(request)} again."
    if request.rollback:
        return (
            "The old table cannot take some items of the new one. Fix or delete them, or stop "
            f"the job and fix the reverse transform. {again}"
        )
    if comparison.collisions:
        return "Several source items get one key in the target. Fix the shape, and --restart."
    if comparison.rejected:
        return "The target cannot take some source items. Fix or delete them in the source."
    if comparison.extra and record.took_over and not record.one_way:
        return (
            "The target has items that the source lacks, and the job cannot tell whether an "
            "earlier migration left them there. If they are the target's own, give --one-way. "
            "Otherwise delete them, as `dynaferry verify --repair --delete-extra` does with the "
            f"same shape. {again}"
        )
    rejects = f"fix the changes in {rejects_file} in the source, " if rejects_file else ""
    own = ""
    if record.reversible and comparison.extra:
        own = (
            " If an extra item is the target's own, it would be carried back: stop the job, and "
            "give it a --reverse-transform that returns None for it."
        )
    return (
        f"The target differs from the source: {rejects}run `dynaferry verify --one-way --repair` "
        f"with the same shape, or delete what is extra.{own} {again}"
    )


def _flag(request: Request) -> str:
    return "--rollback" if request.rollback else "--cutover"
