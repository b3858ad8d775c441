"""Limits on how many items a job may change, which hold across a kill."""

from collections.abc import Iterable

import msgspec

from dynaferry.model.keys import Key
from dynaferry.state.jobs import JobState


class Quota:
    """A limit on keys. They are saved before they are written, so a resume counts none twice."""

    def __init__(self, job: JobState, name: str, most: int = 0) -> None:
        self._database, self._name = job.database, name
        self.most = most
        query = "SELECT count(*) FROM quotas WHERE name = ?"
        self.used: int = self._database.execute(query, (name,)).fetchone()[0]

    def take(self, keys: Iterable[Key], in_part: bool = False) -> set[Key]:
        """Count the keys against the limit, and return those that do not fit.

        If any does not fit, none is counted, unless `in_part` is set.
        """
        query = "SELECT 1 FROM quotas WHERE name = ? AND key = ?"
        rows = {key: (self._name, msgspec.json.encode(key)) for key in keys}
        new = [key for key in rows if not self._database.execute(query, rows[key]).fetchone()]
        room = max(0, self.most - self.used)
        if in_part or len(new) <= room:
            with self._database:
                self._database.executemany(
                    "INSERT INTO quotas VALUES (?, ?)", (rows[key] for key in new[:room])
                )
            self.used += len(new[:room])
        return set(new[room:])
