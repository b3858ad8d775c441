"""Comparing what a continuous backup offers with the model, through the product's own reader."""

import functools
import gzip
import io
import json
import random
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from dynaferry.aws.storage.base import File
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.continuous.listing import rows_of
from dynaferry.connectors.continuous.restoring import choose_restore
from dynaferry.connectors.exports.folders import locate_data
from dynaferry.spec.times import shown_time
from simulation.checks import BrokenPromiseError, check_equal, check_items, require
from simulation.dynamodb.values import stored_item

# A period with more seconds than this spans a downtime, and only that many are checked.
_MOST_SECONDS = 600


class Snapshot:
    """A store with the backup's files as they are at one moment. Reading it takes no time."""

    remote = False

    def __init__(self, world, folder):
        if folder.startswith("s3://"):
            files = {f"s3://ops/{key}": stored.body for key, stored in world.s3.objects.items()}
        else:
            files = {str(p): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}
        self.contents = {path: files[path] for path in sorted(files) if path.startswith(folder)}
        self.under = functools.cache(self._under)

    def absolute(self, path):
        return path

    def find(self, path):
        return File(path, len(self.contents[path])) if path in self.contents else None

    def open(self, file):
        return io.BytesIO(self.contents[file.path])

    def _under(self, folder):
        return [self.find(path) for path in self.contents if path.startswith(f"{folder}/")]


class Auditor:
    """Looks at the backup from time to time, and remembers what it has offered."""

    def __init__(self, world, live, folder, shape_of, window):
        self._world, self._live, self._folder, self._window = world, live, folder, window
        self._chance = random.Random(world.chance.random())
        self._decode = functools.cache(lambda line: stored_item(json.loads(line)))
        self._shape_of, self._changes, self._changes_seen = shape_of, [], 0
        # Each is the first and the last second of a period that `ls` showed at the last look.
        self.periods = []
        # A restore has lacked a record that came later than the settle time.
        self.has_missed_a_change = False

    def look(self):
        """Check the listing, and that no time within the window has been given up."""
        backup = self.backup = ContinuousBackup(Snapshot(self._world, self._folder), self._folder)
        backup.refresh()
        rows = list(rows_of(backup)) if backup.spans else []
        damage = [row.reason for row in rows if row.state == "damaged"]
        check_equal(damage, [], "Resumable", "the damage that `ls` shows")
        late = sum(span.late for span in backup.spans)
        require(self._live.overdue or not late, "Exact", f"the horizon had passed {late} changes")
        offered = (row for row in rows if row.state not in ("gap", "unfinished"))
        earlier, self.periods = self.periods, [(_second(r.since), _second(r.time)) for r in offered]
        oldest = int(self._world.clock.time() - self._window) if self._window else 0
        for first, last in earlier:
            first = max(first, oldest)
            is_kept = first > last or any(a <= first and last <= b for a, b in self.periods)
            require(is_kept, "Retained", f"{first} to {last} were offered; now {self.periods} are")

    def check_some_seconds(self):
        self.look()
        for first, last in self.periods:
            for second in sorted({first, self._chance.randint(first, last), last}):
                self._check_second(second, is_settled=False)
        self._check_refusals()

    def check_every_second(self):
        """No record may be on its way any more."""
        self.look()
        for first, last in self.periods:
            seconds = range(first, last + 1)
            for second in self._chance.sample(seconds, min(len(seconds), _MOST_SECONDS)):
                self._check_second(second, is_settled=True)
        self._check_refusals()
        self._check_changes()
        check_items(self._restored(None), self.expected(self._world.clock.time()), "Exact")

    def expected(self, second):
        """Return each item after its last change that is dated that second or earlier."""
        changes = (one for one in self._shaped_changes() if max(one.second, one.earliest) <= second)
        items = {change.key: change.new for change in changes}
        return {key: item for key, item in items.items() if item}

    def key_of(self, item):
        return tuple((kind, item[name][kind]) for name, kind in self.backup.spans[-1].key)

    def may_lack_a_change(self, second):
        return any(date <= second for date in self._live.overdue)

    def _shaped_changes(self):
        """A change that the shape hides is none."""
        for change in self._live.changes[self._changes_seen :]:
            old, new = (item and self._shape_of(item) for item in (change.old, change.new))
            if old != new:
                self._changes.append(replace(change, key=self.key_of(old or new), new=new))
        self._changes_seen = len(self._live.changes)
        return self._changes

    def _check_second(self, second, is_settled):
        restored, expected = self._restored(second), self.expected(second)
        if not is_settled and self.may_lack_a_change(second):
            self.has_missed_a_change |= restored != expected
        else:
            check_items(restored, expected, f"Exact at {second}")

    def _restored(self, second):
        store = self.backup.store
        try:
            restore = choose_restore(self.backup, second and shown_time(second))
            events = [event for block in restore.changes(store) for event in block]
        except DynaferryError as error:
            raise BrokenPromiseError("Restorable", f"{second} is offered, yet: {error}") from None
        files = (store.contents[file.path] for file in locate_data(store, restore.export))
        lines = [line for content in files for line in gzip.decompress(content).splitlines()]
        base = [self._decode(line.removeprefix(b'{"Item":')[:-1]) for line in lines]
        items = {self.key_of(item): item for item in base}
        check_equal(len(items), len(base), "Exact", "the number of keys in a base")
        for event in events:
            items[self.key_of(self._decode(event.keys))] = event.new and self._decode(event.new)
        return {key: item for key, item in items.items() if item}

    def _check_refusals(self):
        now = int(self._world.clock.time())
        near = {second for first, last in self.periods for second in (first - 1, last + 1)}
        for second in sorted(near | {now, now - self._chance.randrange(500)}):
            if not any(first <= second <= last for first, last in self.periods):
                try:
                    choose_restore(self.backup, shown_time(second))
                except DynaferryError:
                    continue
                raise BrokenPromiseError("Refused", f"{second} is restored, but is not offered")

    def _check_changes(self):
        """Where the log claims to be whole, it has each change once, in each item's own order."""
        for first, last, span in self.backup.logged():
            expected = defaultdict(list)
            for change in self._shaped_changes():
                if (
                    change.is_recorded
                    and first <= change.second <= last
                    and change.earliest <= last
                ):
                    expected[change.key].append((change.second, change.new))
            check_items(self._logged(span, first, last), expected, "Logged")
            for key in list(expected)[:3]:
                found = self._logged(span, first, last, [key[0][1]]).get(key)
                check_equal(found, expected[key], "Logged", f"the changes found for {key}")

    def _logged(self, span, first, last, partitions=None):
        logged = defaultdict(list)
        for events in self.backup.changes(span, first, last, partitions):
            for event in events:
                new = event.new and self._decode(event.new)
                logged[self.key_of(self._decode(event.keys))].append((event.time, new))
        return logged


def _second(shown):
    return int(datetime.fromisoformat(shown).timestamp())
