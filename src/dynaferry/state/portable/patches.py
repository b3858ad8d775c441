"""Changes to the files of a job's folder, and the form in which they are stored."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from dynaferry.aws.storage.compression import zstd
from dynaferry.base.durable_files import open_private


class Patch(msgspec.Struct, array_like=True):
    """Writes data into a file and then gives the file a size. Applying it twice is harmless."""

    # This is relative to the job's folder.
    name: str
    # This is `None` if the file is removed.
    size: int | None
    offset: int = 0
    data: bytes = b""


def encode(patches: list[Patch]) -> bytes:
    """Return one compressed frame. Frames can be joined."""
    options: dict[int, int] = {zstd.CompressionParameter.compression_level: 1}
    options[zstd.CompressionParameter.checksum_flag] = 1
    packed = msgspec.msgpack.encode(patches)
    return bytes(zstd.compress(len(packed).to_bytes(4) + packed, options=options))


def decode(frames: bytes) -> list[Patch]:
    """Raise `ValueError` if the frames are damaged."""
    patches: list[Patch] = []
    try:
        rest = memoryview(zstd.decompress(frames) if frames else b"")
    except zstd.ZstdError as error:
        raise ValueError(str(error)) from error
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        patches += msgspec.msgpack.decode(rest[4:end], type=list[Patch])
        rest = rest[end:]
    return patches


def apply(patches: Iterable[Patch], folder: Path) -> None:
    for patch in patches:
        path = folder / patch.name
        if not Path(os.path.normpath(path)).is_relative_to(folder):
            raise ValueError(f"{patch.name!r} is outside the job's folder")
        if patch.size is None:
            path.unlink(missing_ok=True)
            continue
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open_private(path, "r+b" if path.exists() else "wb") as file:
            file.seek(patch.offset)
            file.write(patch.data)
            file.truncate(patch.size)
