"""A folder or S3 prefix as a target: a backup in the layout of DynamoDB's own export."""

import asyncio
import secrets
import time
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.base import Store
from dynaferry.aws.storage.compression import compressed
from dynaferry.aws.storage.streams import writing_to
from dynaferry.base.errors import ChangedError
from dynaferry.connectors.exports.data_files import matches
from dynaferry.connectors.files.sink import render
from dynaferry.connectors.files.spool import ItemSpool
from dynaferry.connectors.sink import ItemSink
from dynaferry.formats import manifests
from dynaferry.formats.manifests import DataFile, Details, Summary, checksum, new_md5
from dynaferry.formats.registry import writer_for
from dynaferry.formats.writing import Blocks, Output
from dynaferry.state.jobs import JobState

# This is a data file's size before compression. Only one file's items wait on disk at a time.
FILE_BYTES = 128 << 20


class _State(msgspec.Struct):
    files: list[DataFile] = []
    spool_length: int = 0
    items: int = 0
    size: int = 0
    # This has the `File.version` of each finished file, by name, which saves reading it again.
    versions: dict[str, str] = {}


class BackupSink(ItemSink):
    """Writes a backup into a new folder, so that no older backup is ever touched.

    `details` is written with the manifests, and may be added to until then.
    """

    def __init__(
        self,
        store: Store,
        format: str,
        output: Output,
        job: JobState,
        details: Details | None,
    ) -> None:
        self._store, self._format, self._output, self._job = store, format, output, job
        self.details = details or Details()
        self._writer = job.id.replace("/", "-")
        # If the items come from an earlier backup or an export, this is the moment that they show.
        self.as_of: datetime | None = None
        if job.record.output.backup_id is None:
            job.record.output.backup_id = f"{int(time.time() * 1000):014}-{secrets.token_hex(4)}"
            job.save()
        self._id = job.record.output.backup_id
        self.folder = f"{output.name}{manifests.ROOT}/{self._id}"
        # Manifests give keys from the bucket's root.
        self._key = (
            self.folder.split("/", 3)[3]
            if self.folder.startswith("s3://")
            else f"{manifests.ROOT}/{self._id}"
        )
        self._state = msgspec.convert(job.checkpoint().sink or {}, _State)
        self._spool = self._open_spool()
        self._saved_files = len(self._state.files)
        self._adding = asyncio.Lock()

    async def recover(self, stopped_at: float) -> None:
        if not await asyncio.to_thread(self._confirm_files):
            self._output.note(
                "The data files of the earlier run were not checked: that needs s3:GetObject."
            )

    async def add(self, items: list[bytes]) -> None:
        async with self._adding:
            if self._state.size >= FILE_BYTES:
                await self._finish_file()
            self._spool.add(items)
            self._state.items += len(items)
            self._state.size += sum(map(len, items))
            self.touched = True

    def checkpoint(self) -> Any:
        # The previous checkpoint has been saved by now, so no resume goes back to the spools before
        # it.
        for path in self._job.folder.glob("items.*"):
            if int(path.suffix[1:]) < self._saved_files:
                path.unlink()
        self._saved_files = len(self._state.files)
        self._state.spool_length = self._spool.sync()
        return msgspec.to_builtins(self._state)

    async def commit(self) -> None:
        if self._state.items or not self._state.files:
            await self._finish_file()
        await asyncio.to_thread(self._confirm_files)
        await asyncio.to_thread(self._write_manifests)

    async def close(self) -> None:
        self._spool.close()

    def _open_spool(self) -> ItemSpool:
        return ItemSpool(
            self._job.folder / f"items.{len(self._state.files)}", self._state.spool_length
        )

    def _data_name(self, number: int) -> str:
        return f"data/{number:06}.{'ion' if self._format == 'ion' else 'json'}.gz"

    def _confirm_files(self) -> bool:
        """Raise unless each finished file is unchanged. Return False if they may not be read."""
        for number, entry in enumerate(self._state.files):
            name = self._data_name(number)
            try:
                intact = self._is_intact(name, entry)
            except AwsError as error:
                # Permission to write is enough for a backup.
                if error.denied and name not in self._state.versions:
                    return False
                raise
            if not intact:
                raise ChangedError(
                    f"{self.folder}/{name} was changed or removed after it was written."
                )
        return True

    def _is_intact(self, name: str, entry: DataFile) -> bool:
        file = self._store.find(f"{self.folder}/{name}")
        if file is None:
            return False
        if file.version == self._state.versions.get(name):
            return True
        with self._store.open(file) as stream:
            return matches(stream, entry)

    def _version_of(self, name: str) -> dict[str, str]:
        try:
            file = self._store.find(f"{self.folder}/{name}")
        except AwsError as error:
            if not error.denied:
                raise
            return {}
        return {name: file.version} if file else {}

    async def _finish_file(self) -> None:
        name = self._data_name(len(self._state.files))
        self._output.count = self._state.items
        digest = await render(partial(self._write_data, name), self._spool)
        entry = DataFile(
            item_count=self._state.items,
            md5_checksum=checksum(digest),
            etag=digest.hex(),
            data_file_s3_key=f"{self._key}/{name}",
        )
        versions = self._state.versions | await asyncio.to_thread(self._version_of, name)
        self._spool.close()
        self._state = _State([*self._state.files, entry], versions=versions)
        self._spool = self._open_spool()

    def _write_data(self, name: str, blocks: Blocks) -> bytes:
        if not self._state.files:
            self._put(manifests.STARTED, b"")
        md5 = new_md5()
        with (
            self._store.create(f"{self.folder}/{name}", self._writer) as file,
            writing_to(file.write, md5.update) as hashed,
            compressed(hashed, "gzip") as stream,
        ):
            writer_for(self._format)(blocks, stream, self._output)
        return bytes(md5.digest())

    def _write_manifests(self) -> None:
        table = self.details.definition.table if self.details.definition else {}
        started = datetime.fromtimestamp(int(self._id[:14]) / 1000, UTC)
        bucket, _, prefix = self._output.name.removeprefix("s3://").partition("/")
        on_s3 = self.folder.startswith("s3://")
        summary = Summary(
            version="2020-06-30",
            start_time=started,
            end_time=datetime.fromtimestamp(time.time(), UTC),
            export_time=self.as_of or started,
            table_arn=table.get("TableArn", ""),
            table_id=table.get("TableId") or self._job.id,
            s3_bucket=bucket if on_s3 else None,
            s3_prefix=(prefix.rstrip("/") or None) if on_s3 else None,
            manifest_files_s3_key=f"{self._key}/{manifests.FILES}",
            item_count=sum(file.item_count for file in self._state.files),
            output_format="ION" if self._format == "ion" else "DYNAMODB_JSON",
        )
        self._put(manifests.DEFINITION, manifests.encode_details(self.details))
        # The summary goes last: a backup is whole once that is there.
        for name, content in (
            (manifests.FILES, msgspec.json.Encoder().encode_lines(self._state.files)),
            (manifests.SUMMARY, msgspec.json.encode(summary)),
        ):
            self._put(name.replace(".json", ".md5"), checksum(new_md5(content).digest()).encode())
            self._put(name, content)

    def _put(self, name: str, content: bytes) -> None:
        with self._store.create(f"{self.folder}/{name}", self._writer) as file:
            file.write(content)
