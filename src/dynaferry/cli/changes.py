"""Prints a stream's changes: for people on a terminal, and otherwise as lines that `copy` reads."""

import sys
from collections.abc import Iterable, Iterator

from dynaferry.aws.storage.streams import StandardOutput
from dynaferry.base.errors import OutputClosedError
from dynaferry.cli.console import Console
from dynaferry.cli.differences import attribute_lines, key_in_words
from dynaferry.commands.changes.records import decode_record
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
    change = decode_record(encoded)
    verb = "expire" if change.expired else _VERBS[change.event]
    yield f"{shown_time(change.time)}  {verb}  {key_in_words(change.key, sorted(change.key))}"
    for line in attribute_lines(change.old, change.new, change.key):
        yield f"    {line}"
