"""Expanding a job's patterns into a source and a target for each table."""

import asyncio
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from dynaferry.aws.storage.base import Store
from dynaferry.aws.tables import table_names
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Read
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.continuous.finding import backups_in, none_of_table, of_table, only_one
from dynaferry.connectors.continuous.restoring import choose_restore
from dynaferry.connectors.exports.chains import choose_chain, chosen_by, latest_moment
from dynaferry.connectors.exports.finding import (
    count_ignored_files,
    finished_exports,
    refuse_both_kinds,
    refuse_damaged,
)
from dynaferry.connectors.exports.folders import Export, ExportFolders, is_table_of, moment
from dynaferry.connectors.exports.runs import expected_tables, missed_by_last_run
from dynaferry.connectors.files.content import file_digest
from dynaferry.connectors.files.hive import without_partitions
from dynaferry.connectors.files.listing import Listing, list_files, some_paths
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import (
    Address,
)
from dynaferry.spec.job import JobSpec
from dynaferry.state.local_store import current_store


class Member(msgspec.Struct, kw_only=True):
    """One table of a multi-table job."""

    name: str
    # This is `None` if the source is missing.
    source: str | None
    # This is the text that replaces a `*` in the target.
    stem: str
    # This is the ARN of the table, or of the table that the backup was made from.
    arn: str | None = None
    # This is set for a file, and changes when its content does.
    version: str | None = None
    # This has the same meaning as in `ParentJob`.
    chain: tuple[str, str] | None = None
    # These have the same meanings as in `TableResult`.
    as_of: str | None = None
    problem: str | None = None


@dataclass(kw_only=True)
class Sources:
    """The tables, backups or files that a job's source matches."""

    kind: Literal["tables", "backups", "files"]
    members: list[Member]
    # This identifies where they are, whatever path, profile or endpoint led there.
    location: str
    notes: list[str] = field(default_factory=list)
    files_ignored: int = 0
    tables_ignored: list[str] = field(default_factory=list)


async def find_sources(spec: JobSpec, runtime: Runtime) -> Sources:
    source = spec.source_address
    if source.is_table and source.has_wildcard:
        return await _tables(spec, runtime)
    if source.is_path:
        store = runtime.store(source.given, source.connection)
        if found := await asyncio.to_thread(_in_files, store, spec):
            return found
    raise DynaferryError(
        "A * in the target stands for what a * in the source matched, as in 'ddb://prod-*' or "
        "'data/*.csv', or for the name of each table in a folder of backups. This source is none "
        "of those, so name the target in full."
    )


def target_of(member: Member, target: str) -> str:
    if "*" in target and not member.stem.strip(".") and Address.parse(target).is_path:
        raise DynaferryError(
            f"For {member.name} the * stands for {quoted(member.stem)}, which cannot name a file. "
            "Use a shorter pattern."
        )
    return target.replace("*", member.stem)


def checked_target(spec: JobSpec) -> str:
    """Check the job's target, and return it in the form that each table's job takes."""
    if not spec.edits and spec.target_address.holds_position:
        raise DynaferryError(
            "A database or an Iceberg table takes one source table in each job. Run the command "
            "once for each table."
        )
    target = "ddb://*" if spec.edits else spec.target
    if spec.command == "verify" and spec.target_address.is_table and "*" in target:
        target = f"ddb://{spec.target_address.reference}"
    if "*" not in target and target and not target.endswith("/") and Path(target).is_dir():
        target += "/"
    if not ("*" in target or target.endswith("/")):
        raise DynaferryError(
            f"Each table needs a target of its own. Put a * in {spec.target_address}, "
            "as in 'ddb://staging-*' or 'out/*.parquet', or name a backup folder that ends in /."
        )
    files = {"--rejects": spec.job.rejects, "--undo-log": spec.job.undo_log}
    for flag, path in (files | {"--diff": spec.check.diff}).items():
        if path is not None and "*" not in path:
            raise DynaferryError(f"Each table needs a file of its own. Put a * in {flag} {path}.")
    folder, _, name = target.rpartition("/")
    if spec.format.to_format == "parquet" and "*" not in target:
        root = without_partitions(folder)
        own = f"{root}/*{folder[len(root) :]}/" if root else f"*/{folder}/"
        raise DynaferryError(f"Each table needs a folder of its own, as in '{own}'.")
    if spec.format.athena_ddl and not ("*" in folder and ("*" in name or not name)):
        raise DynaferryError(
            "An Athena table reads a whole folder and is named after its file, so with "
            "--athena-ddl put a * in both, as in 's3://lake/*/*.parquet'."
        )
    return target


async def _tables(spec: JobSpec, runtime: Runtime) -> Sources:
    address = spec.source_address.table_pattern()
    pattern, client = address.reference, await runtime.client(address)
    if pattern.count("*") > 1 and "*" in spec.target and not spec.edits:
        raise DynaferryError(
            f"{spec.source} has more than one *, so it is unclear what the one in the target "
            "stands for. Use one."
        )
    names = await table_names(client, pattern)
    if not names:
        raise DynaferryError(
            f"No table in {client.region} at {client.url} matches {spec.source}. Check the "
            "pattern, --region and --profile."
        )
    reply = await client.call("DescribeTable", f"ddb://{names[0]}", {"TableName": names[0]})
    account = reply["Table"]["TableArn"].rpartition("/")[0]
    # An edit's target is `ddb://*`, and its files are named after whole tables.
    stems = None if spec.edits else pattern
    members = [
        Member(
            name=name, source=f"ddb://{name}", stem=stem_of(name, stems), arn=f"{account}/{name}"
        )
        for name in names
    ]
    return Sources(kind="tables", members=members, location=f"{account}/{pattern}")


def stem_of(name: str, pattern: str | None) -> str:
    """Return what the pattern's single `*` matched, or else the whole name."""
    if pattern is None or pattern.count("*") != 1:
        return name
    before, _, after = pattern.partition("*")
    return name[len(before) : len(name) - len(after)]


def _in_files(store: Store, spec: JobSpec) -> Sources | None:
    listing = list_files(store, spec.source)
    if listing.kind == "glob":
        return _each_file(store, listing) if "*" in spec.target else None
    return backups_under(store, listing, spec.read) if listing.kind == "folder" else None


def backups_under(store: Store, listing: Listing, read: Read) -> Sources | None:
    """Find the backup or chain of exports to read for each table, or `None` for plain files."""
    backups, others = backups_in(store, listing)
    listing, chosen = replace(listing, files=others), of_table(backups, read.table)
    if not chosen:
        ordinary = _ordinary_backups(store, listing, read)
        if backups and ordinary is None:
            raise none_of_table(backups, listing.path, read.table)
        return ordinary
    folders = ExportFolders(store, others)
    exports = [export for export in folders.read([])[0] if export.is_of(read.table or "*")]
    refuse_both_kinds(chosen[0], exports, listing.path)
    found = Sources(kind="backups", members=[], location=store.absolute(listing.path))
    for name in sorted({backup.table for backup in chosen}):
        backup = only_one([backup for backup in chosen if backup.table == name], listing.path)
        found.members.append(_of_continuous(backup, read))
    if not any(member.source for member in found.members):
        raise DynaferryError(found.members[0].problem)
    found.files_ignored = count_ignored_files(folders, [], found.notes)
    return found


def _of_continuous(backup: ContinuousBackup, read: Read) -> Member:
    stem = stem_of(backup.table, read.table and read.table.rpartition("/")[2])
    member = Member(name=backup.table, source=str(backup), stem=stem, arn=backup.table_arn)
    try:
        restore = choose_restore(backup, read.at)
    except DynaferryError as error:
        # One table that was made later, or has been deleted, must not keep the others back.
        member.source, member.problem = None, str(error)
    else:
        if read.at:
            member.chain, member.as_of = (backup.table_arn, read.at), moment(restore.as_of)
    return member


def _ordinary_backups(store: Store, listing: Listing, read: Read) -> Sources | None:
    folders, where = ExportFolders(store, listing.files), store.absolute(listing.path)
    found = Sources(kind="backups", members=[], location=where)
    exports, damaged = finished_exports(folders, found.notes)
    if not exports:
        return None
    by_name: dict[str, list[Export]] = {}
    for export in chosen_by(read, exports, listing.path):
        by_name.setdefault(export.table, []).append(export)
    if nameless := by_name.get(""):
        raise DynaferryError(
            f"{nameless[0]} names no table for the * to stand for. Restore it by its own folder, "
            "and the others with --table '*'."
        )
    pattern = read.table and read.table.rpartition("/")[2]
    chains = {name: _chain(some, listing.path, read, found.notes) for name, some in by_name.items()}
    oldest = min(chain[-1].summary.reaches for chain in chains.values())
    refuse_damaged(damaged, oldest, read.table, found.notes)
    members = {name: _of_chain(chain, where, pattern) for name, chain in chains.items()}

    expected = expected_tables(store, listing.files, latest_moment(read))
    for arn in (arn for arn in expected if is_table_of(arn, read.table or "*")):
        name = arn.rpartition("/")[2]
        if missed := missed_by_last_run(arn, by_name.get(name, []), expected):
            absent = Member(name=name, source=None, stem=stem_of(name, pattern))
            member = members.setdefault(name, absent)
            older = f"This one is of {member.as_of}." if member.source else "Nor has an older one."
            member.problem = f"{missed} {older}"
    found.members = [members[name] for name in sorted(members)]
    later = {export.table for export in exports if export.is_of(read.table or "*")} - {*members}
    if later:
        found.tables_ignored = sorted(later)
        found.notes.append(
            f"These tables have no backup by --at {read.at}, and were ignored: {some_paths(later)}."
        )
    found.files_ignored = count_ignored_files(folders, list(damaged), found.notes)
    return found


def _chain(exports: list[Export], where: str, read: Read, notes: list[str]) -> list[Export]:
    name = exports[0].table
    if len(arns := {export.arn for export in exports}) > 1:
        raise DynaferryError(
            f"{where} holds backups of several tables called {name}: {some_paths(arns)}. Choose "
            f"one account and region, as with --table '{min(arns).rpartition('/')[0]}/*'."
        )
    return choose_chain(exports, where, notes, replace(read, table=name))


def _of_chain(chain: list[Export], where: str, pattern: str | None) -> Member:
    last, alone = chain[-1], len(chain) == 1
    reaches = last.summary.reaches
    return Member(
        name=last.table,
        source=f"{last}/" if alone else where,
        stem=stem_of(last.table, pattern),
        arn=last.arn,
        chain=None if alone else (last.arn, reaches.isoformat(timespec="microseconds")),
        as_of=moment(reaches),
    )


def _each_file(store: Store, listing: Listing) -> Sources:
    before, *after = listing.path.split("*")
    if len(after) != 1 or re.search(r"[?\[]", listing.path):
        raise DynaferryError(
            f"{listing.path} has more than one wildcard, so it is unclear what the * in the target "
            "stands for. Use one *."
        )
    # The name is taken from the end, as a listed path may start differently from the pattern.
    depth, pattern = after[0].count("/"), before.rpartition("/")[2] + "*" + after[0]
    members = []
    for file in listing.files:
        name = "/".join(file.path.split("/")[-1 - depth :])
        stem, version = stem_of(name, pattern), f"{file.size} {file.version}"
        if current_store().portable:
            # On another machine, the same file has another time.
            version = file_digest(store, file, download=False)
        members.append(Member(name=name, source=file.path, stem=stem, version=version))
    return Sources(kind="files", members=members, location=store.absolute(listing.path))
