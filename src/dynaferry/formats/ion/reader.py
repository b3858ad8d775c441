"""Reading DynamoDB's dialect of Ion: text, in which each item starts on a new line."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import repeat
from typing import Any, TextIO

import msgspec

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.base.extras import needs_extra
from dynaferry.formats.batcher import JsonRecord, batched, items_or_events, runs_of_records
from dynaferry.formats.reading import Input, empty_input, metered_text
from dynaferry.model.batches import (
    Batch,
    ChangeEvent,
    Unreadable,
)
from dynaferry.model.codec.from_plain import item_of_record
from dynaferry.model.codec.numbers import has_other_spelling
from dynaferry.model.limits import check_values
from dynaferry.model.numbers import canonical
from dynaferry.model.values import Item, Value, from_plain

with needs_extra("ion", "Reading Ion"):
    from amazon.ion import simpleion
    from amazon.ion.core import IonType, Timestamp
    from amazon.ion.exceptions import IonException
    from amazon.ion.simple_types import IonPyList, is_null
    from amazon.ion.symbols import SymbolToken

_MODEL = simpleion.IonPyValueModel.MAY_BE_BARE
# A plain dict keeps only one of two fields that have the same name.
_BARE_MODEL = _MODEL | simpleion.IonPyValueModel.STRUCT_AS_STD_DICT
_ESCAPED_COMMA = re.compile(r"\\[xuU]0*2[cC]")
_EXPORT_LINE_START, _BLOCK_CHARACTERS = "$ion_1_0 {Item:{", 1 << 13
_SETS = {f"$dynamodb_{tag}": tag for tag in ("SS", "NS", "BS")}
_NO_RECORD = ("", "$ion_1_0")
_WHOLE_LINE = re.compile(r"(?:\$ion_1_0\s*)?\{\s*(?:Item|Record)\s*:")
# Strings, symbols, blobs and comments. The groups are those that are still open at the end.
_QUOTED = re.compile(
    "|".join(
        (
            r"'''(?:\\.|(?!''').)*+(?:'''|(?P<string>\Z))",
            r'"(?:\\.|[^"\\])*+"?',
            r"'(?:\\.|[^'\\])*+'?",
            r"\{\{[\w+/=\s]*+\}\}",
            r"//[^\n]*",
            r"/\*.*?(?:\*/|(?P<comment>\Z))",
        )
    ),
    re.DOTALL,
)
_OPENERS = {"string": "'''", "comment": "/*"}
_PAST_NANOSECONDS = re.compile(r":[0-9]{2}\.[0-9]{10}")


def read_ion(source: Input) -> Iterator[Batch]:
    with metered_text(source, newline=None) as (text, meter):
        yield from batched(
            runs_of_records(_records(text, source), meter), items_or_events, source.name
        )


class _Unclosed:
    """The lines so far of a record that goes on past its first line."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._lines: list[str] = []
        self._depth = 0
        self._opener = ""

    def add(self, line: str) -> bool:
        """Add a line, and return whether the record ends on it."""
        self._lines.append(line)
        text, self._opener = self._opener + line, ""
        for match in _QUOTED.finditer(text):
            self._opener = _OPENERS.get(match.lastgroup or "", "")
        bare = _QUOTED.sub("", text)
        self._depth += bare.count("{") - bare.count("}")
        return self._depth <= 0 and not self._opener

    def records(self) -> Iterator[tuple[int, JsonRecord]]:
        record = parse_line("".join(self._lines).rstrip().encode())
        if not (isinstance(record, Unreadable) and _WHOLE_LINE.match(self._lines[0])):
            yield self._number, record
            return
        # Where items have a line each, a broken one takes no other line with it.
        for number, line in enumerate(self._lines, self._number):
            if line.strip() not in _NO_RECORD:
                yield number, parse_line(line.rstrip().encode())


def _records(text: TextIO, source: Input) -> Iterator[tuple[int, JsonRecord | bytes]]:
    blank = True
    unclosed = None
    for number, (line, item) in enumerate(_lines(text), 1):
        blank = blank and not line.strip()
        if item and not unclosed:
            yield number, item
            continue
        if unclosed and _WHOLE_LINE.match(line):
            yield from unclosed.records()
            unclosed = None
        if not unclosed:
            if line.strip() in _NO_RECORD:
                continue
            record = parse_line(line.rstrip().encode())
            if not isinstance(record, Unreadable):
                yield number, record
                continue
            unclosed = _Unclosed(number)
        if unclosed.add(line):
            yield from unclosed.records()
            unclosed = None
    if unclosed:
        yield from unclosed.records()
    if blank:
        raise empty_input(source)


def _lines(text: TextIO) -> Iterator[tuple[str, bytes | None]]:
    while lines := text.readlines(_BLOCK_CHARACTERS):
        yield from zip(lines, _fast_items(lines) or repeat(None), strict=False)


def _fast_items(lines: list[str]) -> list[bytes] | None:
    """Parse and encode a block of lines as DynamoDB writes them, giving what `parse_line` gives.

    Return `None` if any line needs the general path.
    """
    block = "".join(lines)
    if not all(line.startswith(_EXPORT_LINE_START) for line in lines) or _ESCAPED_COMMA.search(
        block
    ):
        return None
    # Inside a long string, a comment or a continued line, such a start would not begin a record.
    if "'''" in block or "/*" in block or "\\\n" in block:
        return None
    try:
        records = _load(block.encode(), _BARE_MODEL)
        items = [item_of_record(record["Item"], _fast_value) for record in records]
    except (IonException, ArithmeticError, ValueError, TypeError, RecursionError, LookupError):
        return None
    encoded = list(filter(None, items))
    made = b"".join(encoded)
    # A name that comes twice, or a field beside `Item`, shows as a comma fewer.
    is_whole = len(encoded) == len(items) == len(lines) and made.count(b",") == block.count(",")
    return encoded if is_whole and not has_other_spelling(made) else None


def _fast_value(value: Any, depth: int) -> Value:
    """Convert a null, a blob or a set. Anything else raises, and so takes the general path."""
    if value is None or type(value) is bytes:
        return from_plain(value)
    if type(value) is not IonPyList or value.ion_type is not IonType.LIST:
        raise TypeError
    (annotation,) = value.ion_annotations
    tag = _SETS[annotation.text]
    if tag == "SS" and set(map(type, value)) == {str} and len(set(value)) == len(value):
        return {tag: list(value)}
    check_values({tag: (members := _value(value))})
    return members


def parse_line(line: bytes) -> JsonRecord:
    try:
        values = _load(line, _MODEL)
        _check_timestamps(line.decode())
        match values:
            case [{"Item": Mapping() as item} as record]:
                _check_names(record)
                return _item(item)
            case [{"Record": {"Keys": Mapping() as keys} as change} as record]:
                _check_names(record)
                _check_names(change)
                new, old = (
                    msgspec.json.encode(_item(change[name])) if name in change else None
                    for name in ("NewImage", "OldImage")
                )
                micros = change.get("Metadata", {}).get("WriteTimestampMicros")
                time = float(micros) / 1e6 if isinstance(micros, Decimal | int) else None
                return ChangeEvent(msgspec.json.encode(_item(keys)), new, old, time)
        raise BadRecordError("a record must be one {Item:{...}}, and start on a new line")
    except (IonException, ArithmeticError, UnicodeError) as error:
        return Unreadable(f"it is not valid Ion ({str(error).strip()})", "ion", line)
    except (BadRecordError, RecursionError, AttributeError) as error:
        return Unreadable(str(error), "ion", line)


def _load(line: bytes, model: Any) -> Any:
    room = len(line) + 512
    return simpleion.loads(line, single_value=False, value_model=model, text_buffer_size_limit=room)


def _check_timestamps(text: str) -> None:
    """Reject a timestamp finer than nanoseconds, whose fraction the library reads as zero."""
    if _PAST_NANOSECONDS.search(text) and _PAST_NANOSECONDS.search(_QUOTED.sub("", text)):
        raise BadRecordError("a timestamp is finer than nanoseconds; put it in double quotes")


def _check_names(struct: Mapping[str, Any]) -> None:
    """Reject a struct that has a field twice, which Ion allows."""
    seen = set()
    for name, _ in struct.items():
        if name in seen:
            raise BadRecordError(f"it gives the name {quoted(name)} twice")
        seen.add(name)


def _item(struct: Mapping[str, Any]) -> Item:
    fields = struct.items()
    item = {name: _value(value) for name, value in fields}
    if len(item) < len(fields):
        _check_names(struct)
    return item


def _timestamp(value: Any) -> str:
    nanoseconds = int(value.fractional_seconds * 10**9)
    if not nanoseconds % 1000:
        return str(value.isoformat())
    text = value.isoformat(timespec="microseconds")
    return f"{text[:20]}{nanoseconds:09}{text[26:]}"


def _value(value: Any) -> Value:
    if type(value) is str:
        return {"S": value}
    if isinstance(value, Decimal):
        return {"N": canonical(str(Decimal(value)))}
    if isinstance(value, Mapping):
        return {"M": _item(value)}
    if isinstance(value, str):
        return {"S": str(value)}
    if isinstance(value, Timestamp):
        return {"S": _timestamp(value)}
    if isinstance(value, SymbolToken):
        return {"S": value.text}
    if isinstance(value, list):
        members = [_value(inner) for inner in value]
        for annotation in getattr(value, "ion_annotations", ()):
            if tag := _SETS.get(annotation.text):
                if not all(tag[0] in member for member in members):
                    raise BadRecordError(f"a {annotation.text} holds a member of another type")
                return {tag: [member[tag[0]] for member in members]}
        return {"L": members}
    if is_null(value):
        return {"NULL": True}
    return from_plain(bool(value) if getattr(value, "ion_type", None) is IonType.BOOL else value)
