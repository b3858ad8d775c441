import asyncio

import pytest

import dynaferry
from dynaferry import Job, Pace
from dynaferry.base.errors import AbandonedError
from dynaferry.runtime.ratelimit import capacity
from support.command import rows_csv


@pytest.mark.parametrize("db", ["dynalite"], indirect=True)
def test_a_job_that_is_interrupted_with_capacity_still_raised_is_kept(db, monkeypatch):
    async def interrupt(*arguments):
        raise asyncio.CancelledError

    table, source = db.create(capacity=(2, 3)), rows_csv(5)
    with monkeypatch.context() as patch:
        patch.setattr(capacity, "_restore", interrupt)
        with pytest.raises((asyncio.CancelledError, AbandonedError)):
            dynaferry.copy(source, str(table), pace=Pace(raise_wcu=50))
    assert table.capacity() == [(2, 50)]

    summary = dynaferry.copy(source, str(table), pace=Pace(raise_wcu=50), job=Job(resume=True))
    assert summary.age is not None
    assert table.capacity() == [(2, 3)]
