"""The table that a job writes to, which either exists or is planned and then created."""

import time
from dataclasses import replace
from typing import Any, Self

from dynaferry.aws.client import DynamoDB
from dynaferry.aws.definitions import (
    Definition,
    create_table,
    creation_request,
    definition_of,
    enable_time_to_live,
    not_cloned,
    rekeyed,
    renamed,
)
from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import MissingTableError, Table, describe
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape, Write
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.keys_and_types import shaped_sample, with_key_spelling
from dynaferry.engine.checks.witnesses import read_on_for
from dynaferry.engine.targets.like import like_definition
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import TableAddress
from dynaferry.spec.values import given_keys
from dynaferry.state.creations import Creation, CreationFile


class PlannedTable:
    """A target table that exists, or that `--create` will create."""

    def __init__(
        self,
        client: DynamoDB,
        address: TableAddress,
        write: Write,
        existing: Table | None,
        like: Definition | None,
    ) -> None:
        self.existing = existing
        self._client, self._address, self._write = client, address, write
        self._like = like
        self._definition: Definition | None = None
        self._request: dict[str, Any] = {}
        self._creation_file = CreationFile(client.endpoint_name, client.region, address.name)
        # This starts as the record of a creation that an earlier run began, if there is one.
        self._creation = self._creation_file.read()
        if existing and self._creation:
            if _was_created_by(self._creation, existing):
                existing.use_ttl_attribute(
                    existing.keys.time_to_live or self._creation.time_to_live
                )
            else:
                self._creation = None

    @classmethod
    async def find(cls, runtime: Runtime, address: TableAddress, write: Write) -> Self:
        client = await runtime.client(address)
        try:
            existing = await describe(client, address.reference)
        except MissingTableError as error:
            if not write.create:
                raise DynaferryError(f"{error} To make it, give --create.") from None
            existing = None
        like = await like_definition(runtime, write.like, address.connection)
        return cls(client, address, write, existing, like)

    def __str__(self) -> str:
        return f"ddb://{self._address.name}"

    @property
    def new(self) -> bool:
        """Whether the table is yet to be created, or was created by a run that got no further."""
        return self.existing is None or self._creation is not None

    @property
    def key_names(self) -> tuple[str, ...]:
        if self.existing:
            return self.existing.keys.names
        return tuple(name for name, _ in self._wanted_keys)

    @property
    def declared_keys(self) -> KeySchema | None:
        """The keys whose types are settled before the data is seen."""
        if self.existing:
            return self.existing.keys
        typed = tuple(KeyAttribute(name, kind) for name, kind in self._wanted_keys if kind)
        return KeySchema(typed, KeySchema.of(self._like.table).indexed if self._like else ())

    @property
    def _wanted_keys(self) -> list[tuple[str, str | None]]:
        """The keys that `--key` names, or else those of `--like`, with any type that is given."""
        given = given_keys(self._write)
        if self._like is None:
            return given
        like = KeySchema.of(self._like.table)
        typed = [(name, kind or like.types.get(name)) for name, kind in given]
        return typed or [(key.name, key.type) for key in like.primary]

    def look_for_keys(self, info: SourceInfo, shape: Shape) -> None:
        """Read on until items show the keys, because a new table takes its key types from them."""
        items = [] if self.existing else shaped_sample(info, Shaper(shape, None))
        for name, _ in () if self.existing or items else self._wanted_keys:
            if shape.where or not any(sample.count for sample in info.evidence.batches):
                read_on_for(info, name)

    async def plan(self, info: SourceInfo, shape: Shape) -> Table:
        """Return the table as it is, or as it will be once it is created."""
        given = self._wanted_keys
        if table := self.existing:
            has = table.keys.primary
            if self._like and not self._write.key and given != [key[:2] for key in has]:
                raise DynaferryError(
                    f"{table} exists with the key {table.keys}, which is not that of "
                    f"{self._write.like}. Name another target, or leave --like out."
                )
            if given and [(n, k or a.type) for (n, k), a in zip(given, has, strict=False)] + given[
                len(has) :
            ] != [a[:2] for a in has[: len(given)]]:
                raise DynaferryError(
                    f"{table} exists with the key {table.keys}, not the one given. Correct --key."
                )
            return table
        definition = self._like or (
            await definition_of(info.table) if info.table else info.origin.definition
        )
        try:
            # What --like names describes the target, so its attributes have their new names.
            if definition and shape.rename and not self._like:
                definition = with_renames(definition, shape)
            if given := given or ([] if definition else source_keys(info, shape)):
                definition = rekeyed(definition, typed_keys(given, info, shape))
            if definition is None:
                raise DynaferryError(
                    f"{info.name} does not say what the key of {self} should be. Give --key "
                    "NAME[:TYPE]."
                )
            self._request = creation_request(
                self._address.name, definition.table, self._write.create_wcu, self._write.create_rcu
            )
            table = Table(self._client, self._address.name, self._request)
        except (KeyError, TypeError) as error:
            raise DynaferryError(
                f"The table definition in {info.name} lacks {error}. Fix it, or give --key."
            ) from None
        self._definition = definition
        table.use_ttl_attribute(definition.time_to_live)
        return table

    async def ensure(self, reporter: Reporter) -> Table:
        """Create the table if it is missing, and return it once it is active.

        If the table is `new`, call `settle` once the job's state records that.
        """
        table = self.existing = self.existing or await self._create()
        if self._creation or table.description.get("TableStatus") == "CREATING":
            await table.wait_until()
        if self._creation is None:
            return table
        attribute = self._creation.time_to_live
        failure = await enable_time_to_live(table, attribute) if attribute else None
        table.use_ttl_attribute(table.keys.time_to_live or attribute)
        billing = "provisioned" if table.provisioned("Write") else "on demand"
        done = "Created" if self._definition else "Finished creating"
        reporter.note(f"{done} {table}, {billing}, with the key {table.keys}.")
        left_out = [f"TTL on {attribute!r} ({failure})"] if failure else []
        left_out += not_cloned(self._definition) if self._definition else []
        if left_out:
            origin = self._write.like or "the source's definition"
            reporter.note(f"Not copied from {origin}: {'; '.join(left_out)}.")
        return table

    def settle(self) -> None:
        """Remove the creation record, now that the job's own state says who created the table."""
        if self._creation:
            self._creation_file.remove()

    async def _create(self) -> Table:
        definition, earlier = self._definition, self._creation
        assert definition is not None
        creation = self._creation = Creation(
            began=time.time(),
            keys=list(KeySchema.of(self._request).names),
            time_to_live=definition.time_to_live,
        )
        # The record is saved first, because enabling TTL takes a second request, and the process
        # could be killed between the two.
        if not self._creation_file.replace(earlier, creation):
            raise DynaferryError(
                f"Another run has just begun to create {self}. Run this again.",
                code="already_running",
            )
        request = self._request | ({"Tags": definition.tags} if definition.tags else {})
        try:
            table = await create_table(self._client, request, asked_before=earlier is not None)
        except AwsError as error:
            if error.denied or error.code in ("ResourceInUseException", "ValidationException"):
                self._creation_file.replace(creation, None)
            raise
        if list(table.keys.names) != creation.keys:
            self._creation_file.replace(creation, None)
            raise DynaferryError(f"Someone else has just created {table}. Run this again.")
        creation.table_id = table.id
        self._creation_file.write(creation)
        return table


def _was_created_by(creation: Creation, table: Table) -> bool:
    return creation.made(table.id, list(table.keys.names), table.description["CreationDateTime"])


def with_renames(definition: Definition, shape: Shape) -> Definition:
    """Return the definition with the names that `--rename` gives its attributes."""
    shaper = Shaper(shape, None)
    names = {old: path[0] for old, path in shaper.renames.items() if len(path) == 1}
    # If another attribute is renamed to a key's name, the key keeps that name.
    refilled = shaper.attributes_from(shape.rename)
    for key in KeySchema.of(definition.table).names:
        if key in refilled:
            names.pop(key, None)
    attribute = definition.time_to_live
    if attribute and len(shaper.renames.get(attribute, ())) > 1:
        lost = f"TTL, as --rename moves {attribute!r} into a map"
        definition = replace(definition, time_to_live=None, unread=[*definition.unread, lost])
    return renamed(definition, names)


def source_keys(info: SourceInfo, shape: Shape) -> list[tuple[str, str | None]]:
    """Return the source's keys under their new names, or none unless the shape keeps them all."""
    shaper = Shaper(shape, None)
    paths = [shaper.renames.get(name, (name,)) for name in info.keys.names] if info.keys else []
    is_kept = all(len(path) == 1 and shaper.keeps(path[0]) for path in paths)
    return [(path[0], None) for path in paths] if is_kept else []


def typed_keys(
    given: list[tuple[str, str | None]], info: SourceInfo, shape: Shape
) -> list[KeyAttribute]:
    shape = with_key_spelling(info, shape, tuple(name for name, _ in given), None)
    items = shaped_sample(info, Shaper(shape, None))
    keys = []
    for name, kind in given:
        found = {tag for item in items for tag in item.get(name, ()) if tag != "NULL"}
        found = found or {(info.keys.types if info.keys else {}).get(name, "S")}
        if kind is None and (len(found) > 1 or not found <= {"S", "N", "B"}):
            raise DynaferryError(
                f"The key {quoted(name)} is {' and '.join(sorted(found))} in {info.name}, and "
                f"must be one of S, N or B. Give --key {name}:S, with --type {name}:S to convert "
                "the rest."
            )
        keys.append(KeyAttribute(name, kind or found.pop()))
    return keys


def new_primary_key(write: Write, info: SourceInfo, shape: Shape) -> KeySchema:
    """Return the key of a new table outside DynamoDB: the one given, or else the source's."""
    wanted = given_keys(write) or source_keys(info, shape)
    if not wanted:
        raise DynaferryError(
            f"{info.name} does not say what the primary key should be. Give --key NAME[:TYPE]."
        )
    pairs = zip(typed_keys(wanted, info, shape), ("HASH", "RANGE"), strict=False)
    return KeySchema(tuple(KeyAttribute.of(key.name, key.type, role) for key, role in pairs))


def refuse_other_key(table: str, keys: KeySchema, write: Write) -> None:
    typed = [(name, kind or keys.types.get(name)) for name, kind in given_keys(write)]
    if typed and typed != [(key.name, key.type) for key in keys.primary]:
        raise DynaferryError(
            f"{table} exists with the key {keys}, not the one given. Correct --key."
        )
