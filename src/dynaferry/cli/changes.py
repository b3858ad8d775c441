"""Prints a stream's changes: for people on a terminal, and otherwise as lines that `copy` reads."""

import sys
from collections.abc import Iterable, Iterator

import msgspec

from dynaferry.aws.storage.streams import StandardOutput
from dynaferry.base.errors import OutputClosedError
from dynaferry.cli.console import Console
from dynaferry.cli.differences import attribute_lines, key_in_words
from dynaferry.spec.times import shown_time

_VERBS = {"INSERT": "create", "MODIFY": "change", "REMOVE": "delete"}


def show_changes(blocks: Iterable[list[bytes]], console: Console) -> None:
    pipe = None if sys.stdout.isatty() else StandardOutput()
    for records in blocks:
        if pipe:
            try:
                pipe.write(b"\n".join([*records, b""]))
            except OutputClosedError:
                # The job is about to be stopped, and would say that it was interrupted.
                console.quiet = True
                raise
        else:
            for line in (line for record in records for line in _lines_of(record)):
                console.result(line)


def _lines_of(encoded: bytes) -> Iterator[str]:
    record = msgspec.json.decode(encoded)
    change, key = record["dynamodb"], record["dynamodb"]["Keys"]
    verb = "expire" if record.get("userIdentity") else _VERBS[record["eventName"]]
    time = shown_time(change.get("ApproximateCreationDateTime", 0))
    yield f"{time}  {verb}  {key_in_words(key, sorted(key))}"
    for line in attribute_lines(change.get("OldImage"), change.get("NewImage"), key):
        yield f"    {line}"
