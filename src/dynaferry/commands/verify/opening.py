"""Opening the source and the target of a comparison whose target is files or a backup."""

import asyncio
from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from dynaferry.aws.storage.compression import split_compression
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection, Format, Read, Shape, non_defaults
from dynaferry.commands.verify.file_target import lacks_types
from dynaferry.commands.verify.key_choice import key_names
from dynaferry.connectors.exports.source import ExportChain
from dynaferry.connectors.files.listing import Listing, list_files
from dynaferry.connectors.registry import open_source
from dynaferry.connectors.source import Source, SourceInfo, SourceRequest
from dynaferry.engine.runner.sources import note_paths_elsewhere, source_request
from dynaferry.engine.runner.steps import Steps
from dynaferry.formats.manifests import SUMMARY
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.spec.addresses import (
    ICEBERG,
    Address,
    refuse_connection_string,
)
from dynaferry.spec.commands import EXPRESSIONS, READING
from dynaferry.spec.job import SOURCE_OPTIONS, JobSpec
from dynaferry.spec.values import given_keys

_READ_OF_THE_SOURCE = (
    *EXPRESSIONS,
    *("index", "eventually_consistent", "segments", "query", "order_key"),
)


async def open_source_and_target(steps: Steps[Any]) -> tuple[Source, Source]:
    """Open the source and the target, and refuse any option that neither uses."""
    spec = steps.spec
    _check_target(spec)
    is_iceberg = spec.target_address.kind == ICEBERG
    listing = None if is_iceberg else await _listing(steps, spec.target, spec.target_connection)
    given = [name for name, _ in given_keys(spec.check)]
    keys: KeySchema | None
    # The side that may know the key is opened first, as the key helps to find the other's header.
    if listing is None or any(file.path.endswith(SUMMARY) for file in listing.files):
        target = await _open(steps, _target_request(spec, spec.format, given, None))
        keys = target.info.keys or _typed_keys(spec)
        names = target.info.keys.names if target.info.keys else given
        source = await _open(steps, source_request(spec, names, keys))
    else:
        source = await _open(steps, source_request(spec, given, _typed_keys(spec)))
        format = await _target_format(steps, source.info, listing)
        keys = _typed_keys(spec) if given else source.info.keys
        shaped = key_names(source.info, spec.shape, spec.check)
        target = await _open(steps, _target_request(spec, format, shaped, keys))
    note_paths_elsewhere(source, spec)
    _refuse_unused_option(steps, source.info, target.info)
    _refuse_comparing_with_itself(spec, source.info, target.info)
    return source, target


def places_of(info: SourceInfo) -> list[str]:
    """List the files, folders or globs that a source or a target is read from."""
    return [str(info.identity.location), *_export_folders(info)]


def _check_target(spec: JobSpec) -> None:
    source, target = spec.source_address, spec.target_address
    refuse_connection_string(spec.target)
    if spec.check.repair and target.kind == ICEBERG:
        raise DynaferryError(
            f"--repair does not write to an Iceberg table. To replace the rows of {target}, copy "
            "the source to it with --overwrite, or run its sync with --restart."
        )
    if spec.check.repair:
        raise DynaferryError(
            f"--repair writes only to a table or a database, and {target} is neither. Leave it "
            "out, or name the table to repair second."
        )
    if source.kind == target.kind == "pipe":
        raise DynaferryError(
            "Standard input can be the source or the target, but not both. Put one in a file."
        )


async def _listing(steps: Steps[Any], path: str, connection: Connection) -> Listing:
    return await asyncio.to_thread(list_files, steps.runtime.store(path, connection), path)


async def _open(steps: Steps[Any], request: SourceRequest) -> Source:
    opening = open_source(replace(request, final_state=True), steps.runtime, steps.reporter)
    return await steps.resources.enter_async_context(opening)


def _typed_keys(spec: JobSpec) -> KeySchema:
    return KeySchema(tuple(KeyAttribute(n, kind) for n, kind in given_keys(spec.check) if kind))


def _target_request(
    spec: JobSpec, format: Format, names: list[str], keys: KeySchema | None
) -> SourceRequest:
    cleared = {name: getattr(Read(), name) for name in _read_of_the_source(spec)}
    # The types are given only so that a workbook's cells are read as the source's are.
    shape = Shape(types={n: t for n, t in spec.shape.types.items() if n not in spec.shape.rename})
    return replace(
        source_request(replace(spec, shape=shape), names, keys),
        address=spec.target_address,
        format=format,
        may_be_empty=True,
        read=replace(spec.read, **cleared),
        expected=frozenset(map(str.casefold, names)),
    )


def _read_of_the_source(spec: JobSpec) -> tuple[str, ...]:
    """List the read options that apply only to the source, such as a SQL table's name."""
    return (
        (*_READ_OF_THE_SOURCE, "table")
        if spec.source_address.kind == "database"
        else _READ_OF_THE_SOURCE
    )


async def _target_format(steps: Steps[Any], source: SourceInfo, target: Listing) -> Format:
    """Return the target's format, without the source's options if their file types differ."""
    spec = steps.spec
    taken = [name for name in non_defaults(spec.format) if name in {*READING} & source.options]
    if not taken or not spec.source_address.is_path:
        return spec.format
    if _extension(await _listing(steps, spec.source, spec.source_connection)) == _extension(target):
        return spec.format
    flags = ", ".join("--" + name.replace("_", "-") for name in taken)
    steps.reporter.note(
        f"Only {source.name} is read with {flags}, as the two have different extensions. If "
        "that is meant for the target, swap the two."
    )
    return replace(spec.format, **{name: getattr(Format(), name) for name in taken})


def _extension(listing: Listing) -> str:
    """Return the most common file extension in the listing."""
    paths = (PurePosixPath(split_compression(file.path)[0]) for file in listing.files)
    return Counter(path.suffix.lower() for path in paths).most_common(1)[0][0]


def _refuse_unused_option(steps: Steps[Any], source: SourceInfo, target: SourceInfo) -> None:
    spec = steps.spec
    uses = {"key", "sort_key", "delete_where", *target.options}
    uses -= {"from_connection", "infer", *_read_of_the_source(spec)}
    if not lacks_types(target):
        uses.discard("empty")
    elif spec.shape.infer:
        # A type that suits every cell of the source could make 007 in the target equal to 7.
        raise DynaferryError(
            f"--infer does not look at the cells of {target.name}. Leave it out, and give --type "
            "for any column that is not to be compared as text."
        )
    if {"s3", ICEBERG} & {spec.target_address.kind, Address.parse(spec.check.diff).kind}:
        uses.add("to_connection")
    source_uses = SOURCE_OPTIONS if source.of_rejects else source.options
    if refusal := spec.unused_option(source.name, source_uses, uses):
        raise DynaferryError(refusal, code="usage")


def _refuse_comparing_with_itself(spec: JobSpec, source: SourceInfo, target: SourceInfo) -> None:
    # The fingerprint of files covers their paths. That of an export covers only its content.
    ours, theirs = ((info.identity.fingerprint, _export_folders(info)) for info in (source, target))
    endpoints = {spec.source_connection.endpoint_url, spec.target_connection.endpoint_url}
    if ours == theirs and not (spec.target_address.kind == "s3" and len(endpoints) > 1):
        folders = _export_folders(target)
        what = f"backup, {folders[-1]}" if folders else "file or set of files"
        raise DynaferryError(
            f"{source.name} and {target.name} are one {what}, and comparing it with itself proves "
            "nothing. Name the other."
        )


def _export_folders(info: SourceInfo) -> list[str]:
    given = info.parts.reopen and info.parts.reopen.address.given
    return (
        [export.folder for export in given.chain.exports] if isinstance(given, ExportChain) else []
    )
