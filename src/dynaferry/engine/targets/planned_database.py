"""Working out a database target's tables and key, from those that exist or from the source."""

from dataclasses import dataclass

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape, Write
from dynaferry.connectors.source import SourceInfo
from dynaferry.connectors.sql_tables.catalog import Catalog, is_own
from dynaferry.connectors.sql_tables.columns import KINDS, Described
from dynaferry.connectors.sql_tables.connection import SqlConnection, TableName
from dynaferry.connectors.sql_tables.job_rows import JobRow, JobRows
from dynaferry.connectors.sql_tables.own_table import OwnTable, key_columns_for
from dynaferry.connectors.sql_tables.table_set import Layout, parse_entity, table_name
from dynaferry.connectors.sql_tables.users_table import column_named, kind_of
from dynaferry.engine.checks.keys_and_types import shaped_sample
from dynaferry.engine.checks.names import source_names
from dynaferry.engine.targets.planned_table import new_primary_key, refuse_other_key
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.model.values import Item
from dynaferry.spec.job import JobSpec

_ROLES = ("HASH", "RANGE")


@dataclass(frozen=True, kw_only=True)
class Found:
    """What a database has under the names of a job's tables."""

    location: object
    default_schema: str
    readers_block_writers: bool
    names: list[TableName]
    own: dict[TableName, OwnTable]
    users: dict[TableName, list[Described]]
    jobs: list[JobRow]
    # An earlier job split its items among these tables too.
    left_out: list[str]

    @property
    def missing(self) -> list[TableName]:
        return [name for name in self.names if name not in self.own and name not in self.users]


def find_tables(write: Write, source_table: str | None, database: SqlConnection) -> Found:
    """Look the tables up. `source_table` names the last one, unless `--to-table` does."""
    names = [
        table_name(name, database) for name in (*write.entity, *filter(None, [write.to_table]))
    ]
    if not write.to_table:
        if not source_table:
            rest = " that takes the items of no --entity" if write.entity else ""
            raise DynaferryError(f"Name the table{rest} with --to-table.", code="usage")
        checked = table_name(source_table.replace(".", "_"), database)
        names.append(checked._replace(schema=names[0].schema) if names else checked)
    if (
        len({name.name.lower() for name in names}) < len(names)
        or len({n.schema for n in names}) > 1
    ):
        raise DynaferryError(
            "Each --entity and --to-table must name another table, and all in one schema. The last "
            "has the source table's name by default.",
            code="usage",
        )
    catalog, own, users = Catalog(database, names[0].schema), {}, {}
    for name in names:
        if is_own(described := database.describe(name)):
            own[name] = catalog.open(name)
        elif described:
            users[name] = described
    job_rows = JobRows(database, names)
    jobs = job_rows.read()
    return Found(
        location=database.location,
        default_schema=database.schema,
        readers_block_writers=database.readers_block_writers(),
        names=names,
        own=own,
        users=users,
        jobs=jobs,
        left_out=job_rows.left_out(jobs),
    )


def refuse_own_source(found: Found, info: SourceInfo, spec: JobSpec, target: str) -> None:
    """Refuse a source in the same database that would hold up the writes, or read them again."""
    if info.identity.location != found.location:
        return
    schema, _, name = (spec.read.table or "").rpartition(".")
    if TableName(schema or found.default_schema, name) in found.names:
        raise DynaferryError(f"{target} is both source and target. Name another table.")
    if found.readers_block_writers and spec.writes:
        raise DynaferryError(
            f"{target} is in the source's own file, which cannot be written while it is read. Run "
            "PRAGMA journal_mode = WAL in it first, or write to another file."
        )


def layout_for(found: Found, write: Write, info: SourceInfo, shape: Shape) -> Layout:
    for condition in write.entity.values():
        parse_entity(condition)
    keys = _choose_keys(found, write, info, shape)
    sample = shaped_sample(info, Shaper(shape, None)) if found.users else []
    first = next((item for item in sample if all(name in item for name in keys.names)), {})
    return Layout(
        names=found.names,
        conditions=list(write.entity.values()),
        kinds=_given_kinds(write, found, keys),
        keys=keys,
        first_key={name: first[name] for name in keys.names if first},
    )


def _given_kinds(write: Write, found: Found, keys: KeySchema) -> dict[str, str]:
    """Return the kind that `--column` gives each attribute, and refuse one that cannot apply."""
    kinds = {}
    for name, text in write.column.items():
        kind = kinds[name] = KINDS.get(text.upper(), text.lower())
        if kind not in KINDS.values():
            raise DynaferryError(
                f"--column {name}:{text} has no such type. Give text, number, boolean, binary or "
                "json.",
                code="usage",
            )
        if name in keys.names and kind != KINDS[keys.types[name]]:
            raise DynaferryError(
                f"--column cannot change the type of the key {keys}. Leave it out. To convert the "
                f"key for a new table, give --type {name}:TYPE.",
                code="usage",
            )
        for table in found.own.values():
            for column in (
                one for one in table.columns if one.attribute == name and one.kind != kind
            ):
                raise DynaferryError(
                    f"{table} holds {quoted(name)} as {column.kind}, and a column keeps its type. "
                    "Leave out that --column, or choose another table."
                )
    if kinds and len(found.users) == len(found.names):
        raise DynaferryError("--column applies only to tables that dynaferry makes. Leave it out.")
    return kinds


def _choose_keys(found: Found, write: Write, info: SourceInfo, shape: Shape) -> KeySchema:
    """Return the key that the tables have, or else the one that is given, or else the source's."""
    schemas = {str(table): table.keys for table in found.own.values()}
    schemas |= {n.name: _keys_of(n, columns, info, shape) for n, columns in found.users.items()}
    if not schemas:
        return new_primary_key(write, info, shape)
    (first, keys), *others = schemas.items()
    for name, other in others:
        if other != keys:
            raise DynaferryError(
                f"{first} has the key {keys}, and {name} has {other}. The tables of one job "
                "need one key."
            )
    refuse_other_key(first, keys, write)
    return keys


def _keys_of(
    name: TableName, columns: list[Described], info: SourceInfo, shape: Shape
) -> KeySchema:
    """Return the attributes that fill the primary key of a table that the user made."""
    primary = sorted((column for column in columns if column.key), key=lambda column: column.key)
    if not 1 <= len(primary) <= len(_ROLES):
        raise DynaferryError(
            f"The table {name.name} needs a primary key of one or two columns, by which each item "
            "finds its row. Add one, or let --create make another table."
        )
    shaper = Shaper(shape, None)
    items, names = shaped_sample(info, shaper), [column.name for column in columns]
    attributes = [*(n for item in items for n in item), *shaper.attributes_from(source_names(info))]
    keys = []
    for column, role in zip(primary, _ROLES, strict=False):
        alike = [one for one in attributes if column_named(one, names) == column.name]
        attribute = column.name if column.name in alike else next(iter(alike), column.name)
        seen = next(
            (tag for item in items for tag in item.get(attribute, ()) if tag in "SNB"), None
        )
        seen = seen or (info.keys.types.get(attribute) if info.keys else None)
        kind = "N" if kind_of(column) == "number" else seen or "S"
        keys.append(KeyAttribute.of(attribute, kind, role))
    return KeySchema(tuple(keys))


def new_tables(
    found: Found, layout: Layout, sample: list[Item], database: SqlConnection
) -> list[OwnTable]:
    """Return the missing tables, each with the columns that its items in the sample need."""
    tables = []
    for name in found.missing:
        items = [item for item in sample if layout.names[layout.place_of(item)] == name]
        bare = OwnTable(database, name, key_columns_for(layout.keys), layout.kinds)
        tables.append(
            OwnTable(database, name, bare.columns + bare.columns_for(items), layout.kinds)
        )
    return tables
