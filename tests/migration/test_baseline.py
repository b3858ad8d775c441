"""When a migration's full comparison stops counting."""

import asyncio
from contextlib import suppress
from unittest import mock

import pytest

from dynaferry.base.reporting import Reporter
from dynaferry.commands.sync.verification import baseline
from dynaferry.state.migration_records import BaselineRecord, MigrationRecord


@pytest.mark.parametrize("is_over", [False, True])
def test_another_writer_voids_the_baseline_only_while_the_migration_lasts(is_over, monkeypatch):
    """Another job may write the old table between a cut-over and the end of the job's tasks."""
    record = MigrationRecord(baseline=BaselineRecord(repairs=[], shares=1), cut_over=is_over)
    monkeypatch.setattr(baseline, "last_writers", lambda *_, **__: ["other:1"])
    watcher = baseline.Baseline(
        job=mock.Mock(record=mock.Mock(migration=record)),
        tables=(None, None),
        scans=None,
        limits=None,
        dirty=None,
        matters=None,
        reporter=Reporter(),
    )

    async def look_once():
        looking = asyncio.create_task(watcher._until_void())
        await asyncio.sleep(0)
        looking.cancel()
        with suppress(asyncio.CancelledError):
            await looking

    asyncio.run(look_once())

    assert (record.baseline is not None) == is_over
