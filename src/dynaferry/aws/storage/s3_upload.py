"""Writing one object to S3, several parts at a time.

s3transfer would not serve: it cannot publish on a condition, and its parts have one size, which
limits a stream of unknown length.
"""

import io
import secrets
import shutil
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.base import ExistsError, NoConditionsError
from dynaferry.aws.storage.s3_client import S3Client, split_url

PART_BYTES = 8 << 20
PARTS_AT_ONCE = 6
# When the parts have grown larger, fewer are sent at once, to stay within this.
_BYTES_AT_ONCE = 128 << 20
_MARK = "dynaferry-upload"
_CONFLICTS = ("ConditionalRequestConflict", "OperationAborted")


class Upload(io.RawIOBase):
    """A stream whose object appears at `complete`. After a failure, `abort` drops its parts."""

    def __init__(self, client: S3Client, path: str) -> None:
        self._client, self._path, self._key = client, path, split_url(path)[1]
        self._id: str | None = None
        # This mark tells this upload's object from any other at the path.
        self._metadata = {_MARK: secrets.token_hex(16)}
        self._buffer = bytearray()
        self._written = 0
        self._threads = ThreadPoolExecutor(PARTS_AT_ONCE)
        self._parts: list[Future[dict[str, Any]]] = []
        self._sending: set[Future[dict[str, Any]]] = set()
        self._aborted: Future[None] = Future()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        self._buffer += data
        self._written += len(data)
        while len(self._buffer) >= self._part_size():
            self._start_part()
        return len(data)

    def complete(self, replace: bool, fences: bool) -> None:
        self._send_rest()
        if replace:
            self._publish()
            return
        try:
            self._publish(IfNoneMatch="*")
        except AwsError as error:
            if error.code == "PreconditionFailed":
                raise ExistsError(self._path) from None
            # Some servers that imitate S3 have no conditional writes.
            if error.code != "NotImplemented":
                raise
            if fences:
                raise NoConditionsError(self._path, "has no conditional writes") from None
            if self._client.head(self._path):
                raise ExistsError(self._path) from None
            self._publish()

    def complete_if_unchanged(self, version: str | None) -> bool:
        """Publish the object if it has this version, or for `None` if it is missing."""
        self._send_rest()
        try:
            self._publish(**({"IfMatch": version} if version else {"IfNoneMatch": "*"}))
        except AwsError as error:
            if error.code not in ("PreconditionFailed", "NoSuchKey"):
                raise
            self.abort()
            return False
        return True

    def abort(self) -> None:
        self._aborted.set_result(None)
        # S3 may keep a part that is still on its way when the upload is aborted.
        self._threads.shutdown()
        if self._id:
            self._client.clean_up(
                "abort_multipart_upload",
                "AbortMultipartUpload",
                self._path,
                Key=self._key,
                UploadId=self._id,
            )

    def _send_rest(self) -> None:
        if self._id and self._buffer:
            self._start_part()
        self._wait_for_parts(leaving=0)
        self._threads.shutdown()

    def _part_size(self) -> int:
        """Return the size of the next part.

        S3 takes 10,000, so the size doubles after each thousand.
        """
        return PART_BYTES << (len(self._parts) // 1000)

    def _start_part(self) -> None:
        if self._id is None:
            self._id = self._call(
                "create_multipart_upload", ChecksumAlgorithm="CRC32", Metadata=self._metadata
            )["UploadId"]
        size = self._part_size()
        at_once = max(1, min(PARTS_AT_ONCE, _BYTES_AT_ONCE // size))
        self._wait_for_parts(leaving=at_once - 1)
        body = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        part = self._threads.submit(self._send_part, len(self._parts) + 1, body)
        self._parts.append(part)
        self._sending.add(part)

    def _wait_for_parts(self, leaving: int) -> None:
        while len(self._sending) > leaving:
            sent, self._sending = futures.wait(self._sending, return_when=futures.FIRST_COMPLETED)
            for part in sent:
                part.result()

    def _send_part(self, number: int, body: bytes) -> dict[str, Any]:
        reply = self._call(
            "upload_part",
            UploadId=self._id,
            PartNumber=number,
            Body=body,
            ChecksumAlgorithm="CRC32",
        )
        checks = {name: reply[name] for name in ("ETag", "ChecksumCRC32") if name in reply}
        return {"PartNumber": number, **checks}

    def _publish(self, **condition: str) -> None:
        try:
            if self._id is None:
                body = bytes(self._buffer)
                self._call("put_object", Body=body, Metadata=self._metadata, **condition)
            else:
                parts = {"Parts": [part.result() for part in self._parts]}
                self._call(
                    "complete_multipart_upload",
                    UploadId=self._id,
                    MultipartUpload=parts,
                    **condition,
                )
        except AwsError as error:
            # A request that is sent again after a lost reply conflicts with its own first attempt.
            in_the_way = error.code in ("PreconditionFailed", "NoSuchUpload", *_CONFLICTS)
            if in_the_way and self._is_published():
                return
            if error.code in _CONFLICTS:
                error.advice = "Something else wrote or deleted that object at the same time."
            raise

    def _is_published(self) -> bool:
        try:
            head = self._client.head(self._path)
        except AwsError as error:
            if not error.denied:
                raise
            return False
        metadata = head["Metadata"] if head else {}
        return self._metadata[_MARK] in metadata.values()

    def _call(self, operation: str, **request: Any) -> Any:
        return self._client.call(
            operation, "PutObject", self._path, self._aborted, Key=self._key, **request
        )


def write_if_unchanged(client: S3Client, url: str, content: BinaryIO, version: str | None) -> bool:
    """Write the object if it has this version, or for `None` if it is missing.

    Return whether it was written, which is known even after a lost reply.
    """
    upload = Upload(client, url)
    try:
        content.seek(0)
        shutil.copyfileobj(content, upload)
        return upload.complete_if_unchanged(version)
    except BaseException:
        upload.abort()
        raise
