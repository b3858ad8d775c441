"""Runs that take an Iceberg table from each other, and whose calls to its catalog fail."""

import itertools
import shutil
from pathlib import Path

import pytest
from pyiceberg.exceptions import CommitStateUnknownException, ServiceUnavailableError

import dynaferry
from dynaferry import Job, StoppedError, Write
from dynaferry.connectors.iceberg.catalogs import CatalogLink
from dynaferry.connectors.iceberg.writing import NewFiles
from dynaferry.engine.targets.holding import HoldingTarget
from support.command import json_lines
from support.db import item, numbered

CREATE = Write(create=True, key="id")


def test_a_claim_that_is_overtaken_before_its_reply_is_made_again_as_a_new_run(lake, monkeypatch):
    json_lines("items.jsonl", [{"id": "a"}])
    commit, runs = CatalogLink.commit, []

    def commit_and_lose_the_first_reply(link, table, request):
        reply = commit(link, table, request)
        runs.append(lake.record()["run"])
        if len(runs) == 1:
            dynaferry.copy("items.jsonl", lake.url, write=CREATE, job=Job(state="other"))
            raise CommitStateUnknownException("the reply is lost")
        return reply

    monkeypatch.setattr(CatalogLink, "commit", commit_and_lose_the_first_reply)
    dynaferry.copy("items.jsonl", lake.url, write=CREATE)

    lists = [one.manifest_list.removeprefix("file://") for one in lake.table().snapshots()]
    assert [Path(path).exists() for path in lists] == [True] * 5
    # The other run may still be removing the files that have the first name.
    assert runs[-1] != runs[0]


@pytest.mark.parametrize("is_database", [False, True])
def test_a_copy_killed_before_its_claim_does_not_resume_from_the_last_copys_end(
    lake, db, monkeypatch, is_database
):
    source, target = db.create(items=numbered(3)), "sqlite:///t.db" if is_database else lake.url
    dynaferry.copy(str(source), target, write=Write(create=True))
    source.put(item("new"))

    async def stop_as_if_killed(*arguments):
        shutil.copytree("state", "killed")
        raise dynaferry.DynaferryError("It is killed.")

    with monkeypatch.context() as patch:
        patch.setattr(HoldingTarget, "open", stop_as_if_killed)
        with pytest.raises(dynaferry.DynaferryError, match="It is killed"):
            dynaferry.copy(str(source), target, job=Job(state="state"))
    summary = dynaferry.copy(str(source), target, job=Job(state="killed", resume=True))

    assert summary.written == 4


def test_a_run_whose_file_another_claim_has_removed_says_that_it_is_taken_over(lake, monkeypatch):
    json_lines("items.jsonl", [{"id": "a"}])
    output = NewFiles.output

    def output_beside_another_run(files, folder, ending):
        file = output(files, folder, ending)
        if folder == "data":
            monkeypatch.setattr(NewFiles, "output", output)
            stream = file.create()
            monkeypatch.setattr(file, "create", lambda: stream)
            dynaferry.copy("items.jsonl", lake.url, write=CREATE, job=Job(state="other"))
        return file

    monkeypatch.setattr(NewFiles, "output", output_beside_another_run)
    with pytest.raises(StoppedError, match="Another run has taken over"):
        dynaferry.copy("items.jsonl", lake.url, write=CREATE)


def test_a_copy_and_its_comparison_outlast_a_failure_of_each_load(lake, monkeypatch):
    json_lines("items.jsonl", [{"id": "a"}])
    find, numbers = CatalogLink.find, itertools.count()

    def fail_every_second_time(link):
        if next(numbers) % 2:
            raise ServiceUnavailableError("it is busy")
        return find(link)

    monkeypatch.setattr(CatalogLink, "find", fail_every_second_time)

    assert dynaferry.copy("items.jsonl", lake.url, write=CREATE, verify=True).comparison.same == 1
