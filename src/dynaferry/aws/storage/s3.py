"""Objects on S3."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.base import File
from dynaferry.aws.storage.s3_client import S3Client, split_url as split_url
from dynaferry.aws.storage.s3_upload import Upload

if TYPE_CHECKING:
    from dynaferry.aws.session import Session

_READ_BYTES = 2 << 20


def glob_matches(pattern: str, url: str) -> bool:
    same_depth = "**" in pattern or url.count("/") == pattern.count("/")
    return same_depth and fnmatchcase(url, pattern.replace("**/", "*"))


class S3Store:
    """The `Store` for `s3://` paths."""

    remote = True

    def __init__(self, session: "Session") -> None:
        self._client = S3Client(session)
        self.call = self._client.call

    def absolute(self, path: str) -> str:
        return path

    def find(self, path: str) -> File | None:
        key = split_url(path)[1]
        if not key or key.endswith("/"):
            return None
        head = self._client.head(path)
        return File(path, head["ContentLength"], head["ETag"]) if head else None

    def under(self, folder: str) -> Iterator[File]:
        return self.starting_with(folder.rstrip("/") + "/")

    def matching(self, pattern: str) -> Iterator[File]:
        for file in self.starting_with(re.split(r"[*?\[]", pattern)[0]):
            if glob_matches(pattern, file.path):
                yield file

    def entries(self, folder: str) -> tuple[list[File], list[str]]:
        url, files, folders = folder.rstrip("/") + "/", list[File](), list[str]()
        for page in self._pages(url, Delimiter="/"):
            files += _files_in(page, url)
            inside = (entry["Prefix"].rstrip("/") for entry in page.get("CommonPrefixes", ()))
            folders += (f"s3://{split_url(url)[0]}/{prefix}" for prefix in inside)
        return files, folders

    def starting_with(self, url: str) -> Iterator[File]:
        return (file for page in self._pages(url) for file in _files_in(page, url))

    def _pages(self, url: str, **request: str) -> Iterator[dict[str, Any]]:
        prefix = split_url(url)[1]
        while True:
            reply = self.call("list_objects_v2", "ListBucket", url, Prefix=prefix, **request)
            yield reply
            if not reply.get("IsTruncated"):
                return
            request["ContinuationToken"] = reply["NextContinuationToken"]

    def copy(self, source: str, target: str) -> None:
        """Copy an object of up to 5 GB within one bucket."""
        bucket, key = split_url(source)
        origin = {"Bucket": bucket, "Key": key}
        self.call("copy_object", "PutObject", target, Key=split_url(target)[1], CopySource=origin)

    def open(self, file: File) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(_Download(self, file), _READ_BYTES))

    def check_writable(self, path: str) -> None:
        key = split_url(path)[1]
        upload = self.call("create_multipart_upload", "PutObject", path, Key=key)
        self._abort(path, upload["UploadId"])

    @contextmanager
    def create(
        self, path: str, writer: str, replace: bool = True, *, fences: bool = False
    ) -> Iterator[BinaryIO]:
        key = split_url(path)[1]
        # Parts that a killed run left are billed until they are aborted. Listing them is a separate
        # permission.
        with suppress(AwsError):
            unfinished = self.call(
                "list_multipart_uploads", "ListBucketMultipartUploads", path, Prefix=key
            )
            for stale in unfinished.get("Uploads", ()):
                if stale["Key"] == key:
                    self._abort(path, stale["UploadId"])
        upload = Upload(self._client, path)
        try:
            yield cast(BinaryIO, upload)
            upload.complete(replace, fences)
        except BaseException:
            upload.abort()
            raise

    def remove(self, paths: list[str]) -> None:
        for path in paths:
            self.call("delete_object", "DeleteObject", path, Key=split_url(path)[1])

    def _abort(self, path: str, upload_id: str) -> None:
        with suppress(AwsError):
            self.call(
                "abort_multipart_upload",
                "AbortMultipartUpload",
                path,
                Key=split_url(path)[1],
                UploadId=upload_id,
            )


def _files_in(page: dict[str, Any], url: str) -> list[File]:
    bucket = split_url(url)[0]
    return [
        File(f"s3://{bucket}/{entry['Key']}", entry["Size"], entry["ETag"])
        for entry in page.get("Contents", ())
        if not entry["Key"].endswith("/")
    ]


class _Download(io.RawIOBase):
    """Reads by range, so that a slow job holds no idle connection and a break costs one range."""

    def __init__(self, store: S3Store, file: File) -> None:
        self._store, self._file, self._at = store, file, 0
        self._size = file.size or 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, most: int) -> bytes:
        end, path = min(self._at + most, self._size), self._file.path
        if end <= self._at:
            return b""
        request = {
            "Key": split_url(path)[1],
            "Range": f"bytes={self._at}-{end - 1}",
            "IfMatch": self._file.version,
        }
        data: bytes = self._store.call("get_object", "GetObject", path, **request)["Body"]
        self._at += len(data)
        return data
