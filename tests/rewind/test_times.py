"""A clock time with no date, in `rewind` and `changes`."""

import time
from datetime import datetime

import pytest

from dynaferry import DynaferryError
from dynaferry.spec.times import shown_time, time_or_age

NOW = datetime.fromisoformat("2027-01-02T01:30:00Z").timestamp()


def parsed(text):
    return shown_time(time_or_age(text, "--at", NOW))


@pytest.fixture
def zone(monkeypatch):
    def use(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield use
    monkeypatch.undo()
    time.tzset()


def test_a_clock_time_is_today_in_its_zone_and_never_yesterday(zone):
    zone("UTC0")
    assert parsed("1:02") == "2027-01-02T01:02:00Z"
    assert parsed("14:02:30-05:00") == "2027-01-01T19:02:30Z"
    with pytest.raises(DynaferryError, match="For yesterday, write 2027-01-01T14:02:00Z"):
        parsed("14:02")
    with pytest.raises(DynaferryError, match="not a time of day"):
        parsed("25:00")


def test_a_clock_time_needs_a_zone_on_a_machine_that_is_not_in_utc(zone):
    zone("EST5")
    assert parsed("01:02Z") == "2027-01-02T01:02:00Z"
    with pytest.raises(DynaferryError, match="Write 14:02Z for UTC, or 14:02-05:00 for this"):
        parsed("14:02")
