"""Digests of what files hold, by which a job is recognised when its files are in another folder."""

from collections.abc import Callable
from typing import BinaryIO

from xxhash import xxh3_128

from dynaferry.aws.storage.base import File, Store
from dynaferry.aws.storage.compression import decompressed


def _of_bytes(stream: BinaryIO) -> str:
    digest = xxh3_128()
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def file_digest(
    store: Store, file: File, download: bool, digest: Callable[[BinaryIO], str] = _of_bytes
) -> str:
    """Return a digest of the file's content. Without `download`, an S3 object gives its ETag."""
    if store.remote and not download:
        return file.version
    # The file is unpacked, because gzip stores the time at which it ran.
    with store.open(file) as stream, decompressed(stream, file.path) as plain:
        return digest(plain)
