"""Runs that take an Iceberg table from each other."""

from pathlib import Path

from pyiceberg.exceptions import CommitStateUnknownException

import dynaferry
from dynaferry import Job, Write
from dynaferry.connectors.iceberg.catalogs import CatalogLink
from support.command import json_lines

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
