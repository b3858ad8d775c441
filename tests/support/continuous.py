"""Running a continuous backup, and making one whose times a test chooses."""

import json
import time
from pathlib import Path

import msgspec

import dynaferry
from dynaferry.formats.backup_log.records import Base, Header, Span, StreamPosition
from dynaferry.formats.backup_log.segments import block_of, encode_segment, lines_of
from dynaferry.model.batches import ChangeEvent
from dynaferry.spec.times import shown_time
from support.command import json_lines, read_items
from support.migrations import until

# A made-up backup's times count from this second, which is 2026-01-01T00:00:00Z.
START = 1_767_225_600


def start_backup(cli, *arguments, **how):
    return cli.start("sync", *arguments, "--settle", 0, main="support.quick_backups", **how)


def caught_up(running):
    """Wait until the backup can restore the present second, and return that second."""
    until(running, lambda status: status.get("restorable"))
    second = int(time.time())
    until(running, lambda status: status.get("restorable", 0) >= second)
    return shown_time(second)


def restored(source, at=None, **how):
    """Return the items that the backup gives for a time."""
    read = dynaferry.Read(at=at, table=how.pop("table", None))
    replacing = dynaferry.Format(overwrite=True)
    assert dynaferry.copy(source, "restored.jsonl", read=read, format=replacing, **how).ok
    return read_items("restored.jsonl")


def at(second):
    return shown_time(START + second)


class MadeUpBackup:
    """Writes the files of a continuous backup one at a time. Its items have the key `id`."""

    def __init__(self, target="backups", table="shop", table_id="1", key=(("id", "S"),)):
        self.folder = Path(target, "continuous", table).resolve()
        self.arn = f"arn:aws:dynamodb:us-east-1:000000000000:table/{table}"
        self.table_id, self.key, self.spans, self._sequence = table_id, list(key), [], 10**20
        self.new_span(since=0)

    def new_span(self, since, gap=None):
        first = self.spans[-1].last + 1 if self.spans else 1
        span = Span(
            id=f"span{first}",
            first=first,
            last=first - 1,
            gap=gap,
            table_arn=self.arn,
            table_id=self.table_id,
            stream_arn=f"{self.arn}/stream/1",
            key=self.key,
            since=START + since,
        )
        self.spans.append(span)
        self.segment(horizon=-START)

    def segment(self, *changes, horizon):
        """Each change is its second, its old item and its new one. `None` means no item."""
        span, events = self.spans[-1], list(map(self._event, changes))
        times = [event.time for event in events]
        span.last, span.changes = span.last + 1, span.changes + len(events)
        if late := [one for one in times if one <= span.horizon]:
            span.late, span.late_since, span.late_until = len(late), min(late), span.last
        span.horizon, span.newest = START + horizon, max([span.newest, *times])
        header = Header(
            backup=self.spans[0].id,
            oldest=min(times, default=None),
            newest=max(times, default=None),
            position=StreamPosition(),
            spans=self.spans,
        )
        path = self.segment_path(span.last)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_segment(header, [block_of(lines_of(events))] if events else []))
        return path

    def segment_path(self, number):
        return self.folder / "log" / f"{number:012}.jsonl.gz"

    def base(self, *items, ended, first=None):
        """By default the base's scan began after the last segment so far."""
        source, span = json_lines("base.jsonl", [{"Item": one} for one in items]), self.spans[-1]
        name = Path(dynaferry.copy(source, f"{self.folder}/bases/").backup).name
        record = Base(
            backup=name,
            span=span.id,
            first=first or span.last + 1,
            ended=START + ended,
            changes=span.changes,
            since=span.newest,
        )
        (self.folder / "bases" / f"{name}.json").write_bytes(msgspec.json.encode(record))
        return self.folder / "bases" / "AWSDynamoDB" / name

    def _event(self, change):
        second, old, new, *expired = change
        self._sequence += 1
        keys = {name: (new or old)[name] for name, _ in self.key}
        keys, new, old = (one and json.dumps(one).encode() for one in (keys, new, old))
        return ChangeEvent(
            keys, new, old, START + second, str(self._sequence), expired=any(expired)
        )
