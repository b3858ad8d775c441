"""The `in:` section of a job, opened as a source."""

import asyncio
import glob
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dynaferry.aws.storage.base import File, Store
from dynaferry.aws.storage.local import LocalStore
from dynaferry.aws.storage.s3 import S3Store
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection
from dynaferry.base.reporting import Reporter
from dynaferry.commands.embulk.auth import Auth, credentials_for
from dynaferry.commands.embulk.job_file import plugin_type, section
from dynaferry.commands.embulk.last_path import open_new_files
from dynaferry.commands.embulk.lines import compiled_pattern
from dynaferry.commands.embulk.parsers import Parser
from dynaferry.commands.embulk.problems import reporting_errors
from dynaferry.commands.embulk.sql_input import SqlOptions, open_sql_input
from dynaferry.connectors.files.listing import Listing, MissingFilesError
from dynaferry.connectors.source import Source, SourceRequest
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.identity import digest_of


class _Files(Auth, kw_only=True):
    type: str
    path_prefix: str | None = None
    last_path: str | None = None
    incremental: bool = True
    path_match_pattern: str = ""
    follow_symlinks: bool = True
    decoders: list[dict[str, Any]] = []
    parser: Any
    bucket: str | None = None
    path: str | None = None
    endpoint: str | None = None
    region: str | None = None


def endpoint_url(endpoint: str | None) -> str | None:
    return endpoint if not endpoint or "://" in endpoint else f"https://{endpoint}"


@dataclass
class Input:
    """Opens a job's input. `identity` is a digest of its settings, without the secrets."""

    options: _Files | SqlOptions
    identity: str
    properties: Sequence[str]
    # This is set if the filters may name columns that do not exist.
    lenient: bool

    @classmethod
    def of(cls, given: Any, properties: Sequence[str], lenient: bool) -> "Input":
        kind = plugin_type(given, ("file", "s3", "postgresql", "mysql"), "The input plugin")
        options: Any = section(_Files if kind in ("file", "s3") else SqlOptions, given, "in")
        for decoder in getattr(options, "decoders", ()):
            with reporting_errors():
                plugin_type(decoder, ("gzip", "bzip2"), "The decoder")
        secrets = ("password", "access_key_id", "secret_access_key", "session_token")
        return cls(
            options,
            digest_of({name: value for name, value in given.items() if name not in secrets}),
            properties,
            lenient,
        )

    @asynccontextmanager
    async def open_source(
        self, request: SourceRequest, runtime: Runtime, reporter: Reporter
    ) -> AsyncIterator[Source]:
        if isinstance(self.options, SqlOptions):
            opened: Any = open_sql_input(self.options, request, reporter)
            options = {"order_key"}
        else:
            store, prefix = self._store(self.options, request.address.connection, runtime)
            options = {"from_connection"} if store.remote else set()
            files = await asyncio.to_thread(_files_under, store, prefix, self.options)
            opened = open_new_files(
                self.options,
                store,
                Listing(prefix, "file", files),
                request,
                reporter,
                Parser(self.options.parser),
            )
        async with opened as source:
            source.info = replace(
                source.info,
                identity=replace(
                    source.info.identity, records=[source.info.identity.records, self.identity]
                ),
                options=frozenset(options),
                evidence=replace(source.info.evidence, lenient=self.lenient),
            )
            yield source

    def _store(
        self, options: _Files, connection: Connection, runtime: Runtime
    ) -> tuple[Store, str]:
        prefix = options.path or options.path_prefix
        if prefix is None or (options.type == "s3") != bool(options.bucket):
            raise DynaferryError("`in` needs `path_prefix`, and for `type: s3` a `bucket` too.")
        if options.type == "file":
            return LocalStore(), prefix
        own = Connection(
            region=options.region,
            endpoint_url=endpoint_url(options.endpoint),
            credentials=credentials_for(options, self.properties),
        )
        return runtime.s3(own.overlaid(connection)), f"s3://{options.bucket}/{prefix}"


def _files_under(store: Store, prefix: str, options: _Files) -> list[File]:
    """List the files that start with the prefix, in order of path.

    The prefix is plain text, so `data/a` matches `data/a1.csv` and everything in `data/all/`.
    """
    if isinstance(store, S3Store):
        files = list(store.starting_with(prefix))
    else:
        starts = [prefix] if Path(prefix).is_dir() else glob.glob(glob.escape(prefix) + "*")  # noqa: PTH207
        files = [
            file for start in starts for file in (store.find(start), *store.under(start)) if file
        ]
    root = f"s3://{options.bucket}/"
    pattern = compiled_pattern(options.path_match_pattern, "in")
    files = [
        file
        for file in files
        if pattern.search(key := file.path.removeprefix(root))
        and (key == options.path or not options.path)
        and not key.endswith(".rejects.jsonl")
    ]
    if not files:
        raise MissingFilesError(f"No file starts with {prefix}. Check `path_prefix`.")
    return sorted(files, key=lambda file: file.path)
