"""Writing DynamoDB's dialect of Ion: text, with one item on each line."""

import re
from functools import lru_cache
from json.encoder import encode_basestring
from typing import BinaryIO

from dynaferry.formats.writing import Blocks, Output
from dynaferry.model.codec.to_json import TextValue, text_values
from dynaferry.model.numbers import canonical

_ION_BARE_NAME = re.compile(r"(?!(?:null|true|false|nan)$)[A-Za-z_][A-Za-z0-9_]*")
_ION_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), 0x7F, 0x85)} | {ord("\\"): "\\\\"}
_ION_STRING = _ION_ESCAPES | {ord('"'): '\\"'}
_ION_SYMBOL = _ION_ESCAPES | {ord("'"): "\\'"}


def write_ion(blocks: Blocks, stream: BinaryIO, output: Output) -> None:
    for lines in output.each(_lines, blocks):
        stream.write(lines)


def ion_lines(items: list[bytes], output: Output) -> bytes:
    return _lines(items)


def _lines(items: list[bytes]) -> bytes:
    lines = [f"$ion_1_0 {{Item:{_struct(item)}}}\n" for item in map(text_values, items)]
    return "".join(lines).encode()


def _struct(members: dict[str, TextValue]) -> str:
    fields = [_field_start(name) + _ion(value) for name, value in members.items()]
    return f"{{{','.join(fields)}}}"


def _ion(value: TextValue) -> str:
    if value.S is not None:
        return _string(value.S)
    if value.N is not None:
        return _ion_decimal(canonical(value.N))
    if value.M is not None:
        return _struct(value.M)
    if value.L is not None:
        return f"[{','.join(map(_ion, value.L))}]"
    if value.BOOL is not None:
        return "true" if value.BOOL else "false"
    if value.SS is not None:
        return f"$dynamodb_SS::[{','.join(map(_string, value.SS))}]"
    if value.NS is not None:
        return f"$dynamodb_NS::[{','.join(map(_ion_decimal, map(canonical, value.NS)))}]"
    if value.BS is not None:
        return f"$dynamodb_BS::[{','.join(map(_blob, value.BS))}]"
    return "null" if value.B is None else _blob(value.B)


def _string(text: str) -> str:
    return encode_basestring(text) if text.isprintable() else f'"{text.translate(_ION_STRING)}"'


def _blob(base64: str) -> str:
    return "{{" + base64 + "}}"


def _ion_decimal(text: str) -> str:
    """Write a number as an Ion decimal, since DynamoDB's import takes no ints.

    Ion readers limit the digits, so a long run of zeros becomes an exponent.
    """
    if len(text) <= 30:
        return text if "." in text else text + "."
    whole, _, fraction = text.partition(".")
    digits = (whole + fraction).rstrip("0")
    return f"{int(digits)}d{len(whole) - len(digits)}"


@lru_cache(maxsize=4096)
def _field_start(name: str) -> str:
    return f"{name}:" if _ION_BARE_NAME.fullmatch(name) else f"'{name.translate(_ION_SYMBOL)}':"
