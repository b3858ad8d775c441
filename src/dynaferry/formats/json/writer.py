"""Writing DynamoDB JSON and plain JSON, as lines or as an array."""

import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from dynaferry.formats.writing import Blocks, Output
from dynaferry.model.codec.to_json import json_item

_LOSSY = re.compile(rb'\{\s*"(?:B|SS|NS|BS)"\s*:\s*["\[]')
_LOSS = (
    "Plain JSON has no sets or binary: they became lists and base64 text, and will load as those."
)


def json_lines(items: list[bytes], output: Output) -> bytes:
    if not items:
        return b""
    if output.format.plain:
        return _noting_loss(_plain(b"\n", items), output) + b"\n"
    return b'{"Item":' + b'}\n{"Item":'.join(items) + b"}\n"


def write_json_lines(blocks: Blocks, stream: BinaryIO, output: Output) -> None:
    if output.format.plain:
        texts = (text + b"\n" for text in _plain_texts(b"\n", blocks, output) if text)
    else:
        texts = (json_lines(items, output) for items in blocks())
    for text in texts:
        stream.write(text)


def write_json_array(blocks: Blocks, stream: BinaryIO, output: Output) -> None:
    separator, plain = b"\n", output.format.plain
    stream.write(b"[")
    texts = _plain_texts(b",\n", blocks, output) if plain else map(b",\n".join, blocks())
    for text in filter(None, texts):
        stream.write(separator + text)
        separator = b",\n"
    stream.write(b"\n]\n")


def _plain_texts(separator: bytes, blocks: Blocks, output: Output) -> Iterator[bytes]:
    return (_noting_loss(one, output) for one in output.each(partial(_plain, separator), blocks))


def _plain(separator: bytes, items: list[bytes]) -> tuple[bytes, bool]:
    """Return the items as plain JSON, and whether that loses a type."""
    return separator.join(map(json_item, items)), bool(_LOSSY.search(b"".join(items)))


def _noting_loss(plain: tuple[bytes, bool], output: Output) -> bytes:
    if plain[1]:
        output.note(_LOSS)
    return plain[0]
