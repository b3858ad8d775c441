"""Choosing which chain of exports and backups to read."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Read
from dynaferry.connectors.continuous.restoring import Restore
from dynaferry.connectors.exports.folders import Export, moment
from dynaferry.connectors.files.listing import some_paths
from dynaferry.connectors.source import AppliedExports
from dynaferry.spec.times import last_moment_of

_CLOCKS_DIFFER_SECONDS = 3600


@dataclass
class Chain:
    """Exports to apply in order."""

    name: str
    exports: list[Export]
    notes: list[str]
    # This counts the files in the folder that belong to no export, to an unfinished one, or to a
    # shaped or partial one that shows the same moment.
    files_ignored: int = 0
    # This is set if the one export is the base of a continuous backup.
    restore: Restore | None = None
    # The exports go on from those that the target already has.
    continues: bool = False


def latest_moment(read: Read) -> datetime:
    return last_moment_of(read.at, "--at") if read.at else datetime.max.replace(tzinfo=UTC)


def chosen_by(read: Read, exports: list[Export], where: str) -> list[Export]:
    """Return the exports of `--table`, up to the time of `--at`."""
    if read.table is not None:
        tables = {export.table or "files" for export in exports}
        exports = [export for export in exports if export.is_of(read.table)]
        if not exports:
            raise DynaferryError(
                f"{where} holds no backup or export of {quoted(read.table)}. It has those of "
                f"{some_paths(tables)}; see `dynaferry ls`."
            )
    if read.at is not None:
        at, first = latest_moment(read), min(e.summary.reaches for e in exports)
        exports = [export for export in exports if export.summary.reaches <= at]
        if not exports:
            raise DynaferryError(
                f"{where} holds nothing as old as --at {read.at}. The oldest is of "
                f"{moment(first)}; see `dynaferry ls`."
            )
    return exports


def unbroken_chains(exports: list[Export]) -> dict[datetime, list[Export]]:
    """Map each moment that can be reached without a gap to the exports that lead to it."""
    incrementals = sorted(
        (e for e in exports if e.summary.incremental), key=lambda e: e.summary.begins
    )
    fulls = sorted(
        (e for e in exports if not e.summary.incremental),
        key=lambda e: (e.summary.reaches, e.folder),
    )
    chains = {export.summary.reaches: [export] for export in fulls or incrementals[:1]}
    for export in incrementals:
        if before := chains.get(export.summary.begins):
            chains.setdefault(export.summary.reaches, [*before, export])
    return chains


def chain_after(
    applied: AppliedExports, exports: list[Export], where: str, read: Read
) -> list[Export] | None:
    """Return the incremental exports that lead from those applied to the newest, if some do.

    If none is newer, the result is empty.
    """
    until = applied.until
    if not until or not all(
        export.summary.export_arn and export.summary.table_id == applied.table_id
        for export in exports
    ):
        return None
    newest = max(export.summary.reaches for export in exports)
    if read.at and newest < until:
        raise DynaferryError(
            f"The target already has the exports under {where} up to {moment(until)}, which is "
            f"after --at {read.at}. To put it back to that time, give --overwrite."
        )
    chains: dict[datetime, list[Export]] = {until: []}
    usable = (e for e in exports if e.summary.incremental and e.details.scope.whole)
    for export in sorted(usable, key=lambda export: export.summary.begins):
        if export.summary.begins in chains:
            chains.setdefault(export.summary.reaches, [*chains[export.summary.begins], export])
    if newest > until and newest not in chains and not _has_full_export_after(until, exports):
        raise DynaferryError(
            f"The target has the table as of {moment(until)}, and the exports under {where} go on "
            f"from there only to {moment(max(chains))}, although one ends at {moment(newest)}. "
            f"Make an incremental export from {moment(max(chains))} to the start of the next, or a "
            "full export."
        )
    return chains.get(max(newest, until))


def _has_full_export_after(until: datetime, exports: list[Export]) -> bool:
    return any(not e.summary.incremental and e.summary.reaches > until for e in exports)


def _distance_from_whole(export: Export) -> tuple[bool, bool]:
    scope = export.details.scope
    return bool(scope.partial), not scope.whole


def _refuse_several_tables(exports: list[Export], where: str, read: Read | None) -> None:
    tables = {e.summary.table_id or e.summary.table_arn: e for e in exports}.values()
    if len(tables) < 2:
        return
    for names in ({e.table for e in tables}, {e.arn for e in tables}):
        if read and len(names - {""}) == len(tables):
            raise DynaferryError(
                f"{where} holds backups or exports of several tables: {some_paths(names)}. Choose "
                "one with --table, or take each with a * in the target, as in 'ddb://restored-*'."
            )
    choices = "; ".join(f"{e.table or 'files'} in {e}" for e in tables)
    raise DynaferryError(
        f"{where} holds exports of several tables. Name one export's folder: {choices}."
    )


def _of_the_latest_table(exports: list[Export]) -> list[Export]:
    """Leave out our backups of a table that has since been re-created and backed up again."""
    newest = max(exports, key=lambda export: export.summary.reaches)
    if not (newest.arn and newest.details.source):
        return exports
    earlier = {
        e.summary.table_id
        for e in exports
        if (e.arn, e.details.source) == (newest.arn, newest.details.source)
    } - {newest.summary.table_id}
    return [export for export in exports if export.summary.table_id not in earlier]


def _nearest_to_whole(exports: list[Export], where: str, read: Read | None) -> list[Export]:
    """Return the whole exports. If there are none, return those with every item, or else all."""
    nearest = min(map(_distance_from_whole, exports))
    kept = _of_the_latest_table([e for e in exports if _distance_from_whole(e) == nearest])
    others = [e for e in exports if _distance_from_whole(e) != nearest]
    sources = {e.details.source for e in kept} - {None}
    _refuse_several_tables(
        kept + [e for e in others if e.details.source not in sources], where, read
    )
    ways = {e.details.scope: e for e in kept}
    if len(ways) > 1:
        choices = "; ".join(f"{e} ({scope})" for scope, e in ways.items())
        raise DynaferryError(
            f"{where} holds no whole backup or export, and the others were made in different "
            f"ways. Name one's folder: {choices}."
        )
    return kept


def _refuse_stale(chain: list[Export], found: list[Export], where: str, read: Read | None) -> None:
    """Refuse to choose between a chain that is out of date and a newer backup that is not whole."""
    last = chain[-1]
    newer = sorted(
        (export for export in found if export.summary.reaches > last.summary.reaches),
        key=lambda export: export.summary.reaches,
    )
    if not newer:
        return
    newest, just_before = newer[-1], newer[0].summary.reaches - timedelta(microseconds=1)
    for_older = f"name {last}/" if len(chain) == 1 else "move the newer ones to another folder"
    if read:
        for_older = f"give --at {just_before.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    raise DynaferryError(
        f"The newest backup or export{f' of {last.table}' if last.table else ''} in {where} is "
        f"not whole ({newest.details.scope}), and the last that is nearer to whole is out of "
        f"date: it is of {moment(last.summary.reaches)}. To read the newest, name {newest}/ as "
        f"the source. To read the older, {for_older}. Give each kind of backup its own folder."
    )


def choose_chain(
    found: list[Export], where: str, notes: list[str], read: Read | None
) -> list[Export]:
    """Return the newest full export that unbroken incrementals lead from to the newest moment.

    Those incrementals follow it in the result.
    """
    exports = _nearest_to_whole(found, where, read)
    newest = max(export.summary.reaches for export in exports)
    chains = unbroken_chains(exports)
    if newest not in chains:
        reached = max(chains)
        following = min(
            (e for e in exports if e.summary.reaches > reached), key=lambda e: e.summary.begins
        )
        start = following.summary.begins
        # An item made and deleted inside one window has no record, so an overlap could leave it
        # behind.
        fault = "a gap" if start > reached else "an overlap, in which deletes can be missed"
        raise DynaferryError(
            f"The exports under {where} have {fault}: {chains[reached][-1]} ends at "
            f"{moment(reached)}, and {following} starts at {moment(start)}. Export from the first "
            "of those times, or name one export's folder to apply it alone."
        )
    chain = chains[newest]
    _refuse_stale(chain, found, where, read)
    ours = chain[-1].details.source is not None
    if (
        ours
        and len(found) > 1
        and not (read and read.at)
        and newest.timestamp() > time.time() + _CLOCKS_DIFFER_SECONDS
    ):
        raise DynaferryError(
            f"{chain[-1]} is dated {moment(newest)}, which is in the future, so it may not be the "
            "newest. Check this machine's clock, and choose with --at or by a backup's own folder."
        )
    scanned_until = None if chain[-1].summary.export_arn else chain[-1].summary.end_time
    if read and read.at and scanned_until and scanned_until > latest_moment(read):
        notes.append(
            f"{chain[-1]} was read until {moment(scanned_until)}, so it may hold changes from "
            f"after --at {read.at}."
        )
    scope = chain[0].details.scope
    if scope.partial or scope.projected:
        notes.append(f"{chain[0]} holds only part of its source ({scope}).")
    return chain
