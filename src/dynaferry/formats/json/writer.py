"""Writing DynamoDB JSON and plain JSON, as lines or as an array."""

import re
from typing import BinaryIO

from dynaferry.formats.writing import Blocks, Output
from dynaferry.model.codec.to_json import json_item

_LOSSY = re.compile(rb'\{\s*"(?:B|SS|NS|BS)"\s*:\s*["\[]')
_LOSS = (
    "Plain JSON has no sets or binary: they became lists and base64 text, and will load as those."
)


def json_lines(items: list[bytes], output: Output) -> bytes:
    if output.format.plain:
        return b"\n".join([*_plain(items, output), b""])
    return b'{"Item":' + b'}\n{"Item":'.join(items) + b"}\n" if items else b""


def write_json_lines(blocks: Blocks, stream: BinaryIO, output: Output) -> None:
    for items in blocks():
        stream.write(json_lines(items, output))


def write_json_array(blocks: Blocks, stream: BinaryIO, output: Output) -> None:
    separator = b"\n"
    stream.write(b"[")
    for items in filter(None, blocks()):
        stream.write(
            separator + b",\n".join(_plain(items, output) if output.format.plain else items)
        )
        separator = b",\n"
    stream.write(b"\n]\n")


def _plain(items: list[bytes], output: Output) -> list[bytes]:
    if _LOSS not in output.notes and _LOSSY.search(b"".join(items)):
        output.note(_LOSS)
    return list(map(json_item, items))
