"""The keys that a copy or a repair writes for a migration, which counts them as its own."""

import asyncio
import secrets
from collections.abc import Sequence
from pathlib import Path

from dynaferry.model.keys import Key
from dynaferry.state.jobs import KEPT, JobFiles
from dynaferry.state.local_store import current_store
from dynaferry.state.repeats import key_digests

_PREFIX = f"{KEPT}other-"


class KeysForMigration:
    """Appends the digests of keys to a file of this run's own, in the migration's folder."""

    def __init__(self, migration: JobFiles) -> None:
        self._name = f"jobs/{migration.id}/{_PREFIX}{secrets.token_hex(6)}"
        self._lock = asyncio.Lock()

    async def add(self, keys: Sequence[Key]) -> None:
        """Return once the keys are stored. Call it before they are written."""
        async with self._lock:
            await asyncio.to_thread(current_store().append, self._name, key_digests(keys))


def files_from_other_jobs(migration: JobFiles) -> list[Path]:
    store = current_store()
    names = store.names(f"jobs/{migration.id}/{_PREFIX}")
    return [store.fetch(name, fresh=False) for name in names]
