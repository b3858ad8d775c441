"""What a query's SQL names, as DuckDB's own parser finds it before anything is read."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import duckdb

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.spec.addresses import Address

# The source has this name in every query, as well as its own.
ITEMS = "items"
_SELECT, _MULTI = duckdb.StatementType.SELECT, duckdb.StatementType.MULTI
_PREPARING = (duckdb.StatementType.SET, duckdb.StatementType.CREATE, duckdb.StatementType.LOAD)


@dataclass(frozen=True)
class Statement:
    """The tables that the SQL reads, and the names in it that could be attributes."""

    tables: frozenset[str] = frozenset()
    # This is `None` if it may use any attribute, as `SELECT *` does.
    names: frozenset[str] | None = None

    @classmethod
    def parse(cls, sql: str, database: duckdb.DuckDBPyConnection) -> Self:
        # A PIVOT is made of several statements.
        kinds = [
            _SELECT if one.type == _MULTI else one.type for one in database.extract_statements(sql)
        ]
        if [kind for kind in kinds if kind not in _PREPARING] != [_SELECT] or kinds[-1] != _SELECT:
            raise DynaferryError(
                "query takes one SELECT, and only reads. To change items, use `dynaferry update` "
                "or `dynaferry delete`.",
                code="usage",
            )
        ((tree,),) = database.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
        # DuckDB gives no tree for a PIVOT, nor for SQL with a SET before its SELECT.
        nodes = list(_nodes_in(json.loads(tree).get("statements")))
        own = {one["key"].lower() for node in nodes for one in node.get("map", ())}
        tables = [node for node in nodes if node.get("type") == "BASE_TABLE"]
        names = {name for node in nodes for name in node.get("column_names", ())}
        names |= {name for node in nodes for name in node.get("using_columns", ())}
        rows = {name.lower() for table in tables for name in (table["table_name"], table["alias"])}
        uses_all = not nodes or any(_may_use_any_attribute(node, rows) for node in nodes)
        read = (".".join(filter(None, [one["schema_name"], one["table_name"]])) for one in tables)
        return cls(
            frozenset(name for name in read if name.lower() not in own),
            None if uses_all else frozenset(names),
        )

    def check_tables(self, source_name: str, source: Address) -> None:
        for table in self.tables:
            # DuckDB reads a file that is named as a table, and would read the source unshaped.
            is_source = (
                source.kind == "local" and Path(table).resolve() == Path(source.given).resolve()
            )
            is_other_file = "." in table and not is_source
            if not (table.lower() in (ITEMS, source_name.lower()) or is_other_file):
                raise DynaferryError(
                    f"The SQL reads {quoted(table)}, and the source is called "
                    f'"{source_name}". Write that, or {ITEMS}.',
                    code="usage",
                )


def _may_use_any_attribute(node: dict[str, Any], rows: set[str]) -> bool:
    """`rows` are the names of the tables, each of which also stands for a whole row."""
    return bool(
        node.get("class") in ("STAR", "POSITIONAL_REFERENCE")
        or node.get("type") in ("PIVOT", "SHOW_REF", "TABLE_FUNCTION")
        or node.get("ref_type") == "NATURAL"
        or (node.get("type") == "BASE_TABLE" and node.get("column_name_alias"))
        or (node.get("column_names") and node["column_names"][-1].lower() in rows)
    )


def _nodes_in(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        yield from _nodes_in(branch)
