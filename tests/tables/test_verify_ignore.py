"""What `verify` leaves out of a comparison, it leaves out rightly."""

import time

import pytest

import dynaferry
from dynaferry import Check, RefusedError, Shape
from support.db import item


@pytest.fixture(autouse=True)
def _no_settling(monkeypatch):
    monkeypatch.setattr("dynaferry.commands.verify.diff_report._SETTLE_SECONDS", 0)


def repair(source, target, *ignore):
    return dynaferry.verify(str(source), str(target), check=Check(repair=True, ignore=ignore))


def texts(**values):
    return {"M": {name: {"S": value} for name, value in values.items()}}


def test_a_repair_keeps_the_targets_nested_attributes(db):
    source = db.create(
        items=[
            item("a", profile=texts(name="new", ssn="source")),
            item("b", v=1),
            item("d", v=1, profile=texts()),
            item("c", v=1, profile={"L": [texts(name="n")]}),
        ]
    )
    target = db.create(
        items=[
            item("a", profile=texts(name="old", ssn="1")),
            item("d", profile=texts()),
            item("b", profile=texts(name="old", ssn="2")),
            item("c", profile={"L": [texts(name="n", ssn="3")]}),
        ]
    )
    assert repair(source, target, "profile.ssn").repaired == 4
    target.holds(
        item("a", profile=texts(name="new", ssn="1")),
        item("d", v=1, profile=texts()),
        item("b", v=1, profile=texts(ssn="2")),
        item("c", v=1, profile={"L": [texts(name="n", ssn="3")]}),
    )
    assert repair(source, target, "profile.ssn").same == 4


@pytest.mark.parametrize("theirs", [texts(ssn="1"), {"L": [texts(name="old", ssn="1")]}])
def test_an_item_with_no_place_left_for_what_is_ignored_is_not_repaired(db, theirs):
    source = db.create(items=[item("a", profile={"L": [texts(name="new")]})])
    target = db.create(items=[item("a", profile=theirs)])
    found = repair(source, target, "profile.ssn")
    assert (found.ok, found.conflicts) == (False, 1)
    target.holds(item("a", profile=theirs))


@pytest.mark.parametrize(("slip", "meant"), [("ntoe", "note"), ("ssn", "profile.ssn")])
def test_a_near_miss_is_refused_before_any_repair(db, slip, meant):
    theirs = item("a", note="own", profile=texts(ssn="1"))
    source, target = db.create(items=[item("a")]), db.create(items=[theirs])
    with pytest.raises(RefusedError, match=f"Did you mean .{meant}"):
        repair(source, target, slip)
    target.holds(theirs)


@pytest.mark.parametrize("from_backup", [False, True])
def test_the_sources_ttl_is_not_applied_to_what_shaping_puts_in_its_place(db, from_backup):
    source = db.create(items=[item("a", created=int(time.time()) - 60)])
    source.call(
        "UpdateTimeToLive", TimeToLiveSpecification={"Enabled": True, "AttributeName": "exp"}
    )
    if from_backup:
        dynaferry.copy(str(source), "bk/")
    end = "bk/" if from_backup else str(source)
    found = dynaferry.verify(end, str(db.create()), shape=Shape(rename={"created": "exp"}))
    assert (found.missing, found.expired) == (1, 0)
