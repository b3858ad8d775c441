"""The guards give the same answer for every order of the records, and every size of the sample."""

import asyncio
from types import SimpleNamespace

from hypothesis import given, settings, strategies as st

from dynaferry import DynaferryError, Pace, Shape, Write
from dynaferry.base.options import MaskKey
from dynaferry.base.reporting import SilentReporter
from dynaferry.connectors.source import Evidence, SourceInfo
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.model.batches import Items
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.values import item_from_plain

ENTITIES = [
    {"type": "order", "status": "OPEN", "version": 3, "total": 5},
    {"type": "order", "status": "DONE", "version": 2, "total": 7},
    {"type": "order", "status": None, "version": "3"},
    {"type": "user", "email": "real-1", "name": "n", "profile": {"ssn": "real-2"}},
    {"type": "user", "Email": "real-3", "profile": {"SSN": "real-4"}},
    {"type": "user", "profile": '{"ssn": "real-5"}', "deleted": False},
    {"type": "team", "game": "chess", "deleted": True},
    {"type": "team", "deleted": None},
]
CONDITIONS = [
    "type = 'order' AND status <> 'OPEN'",
    "stauts <> 'OPEN'",
    "held <> true",
    "type = 'team' AND held <> true",
    "\"held\" <> true AND type = 'team'",
    "version <> '3'",
    "total <> '5'",
    "deleted = 1",
    "deleted != 0",
    "deleted = true",
    "Status IS MISSING",
    "NOT begins_with(total, '5')",
]
PATHS = ["email", "emial", "profile.ssn", "name"]
JOBS = [
    *((Shape(where=text), mode) for text in CONDITIONS for mode in ("replace", "delete")),
    *((Shape(delete_where=text), "replace") for text in CONDITIONS),
    *((Shape(mask=[path], mask_key=MaskKey("key")), "replace") for path in PATHS),
    *((Shape(drop=[path]), "replace") for path in PATHS),
    (Shape(select=["id", "total", "game"]), "replace"),
]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(ENTITIES), min_size=1, max_size=6), st.randoms())
def test_no_order_of_the_records_changes_what_a_job_does(entities, chance):
    records = [item_from_plain({"id": f"k{n}", **entity}) for n, entity in enumerate(entities)]
    for shape, mode in JOBS:
        outcomes = [
            outcome(chance.sample(records, len(records)), shape, mode, sampled)
            for sampled in (0, 1, 2, len(records))
        ]
        finished = [one for one in outcomes if one is not None]

        assert all(one == finished[0] for one in finished), shape
        # An order may be refused at once only for records that the others reject.
        if finished and not finished[0]["rejected"]:
            assert len(finished) == len(outcomes), shape


def outcome(records, shape, mode, sampled):
    """Return what the job writes and rejects, or None if it is refused."""
    batches = [Items(records=part) for part in (records[:sampled], *zip(records[sampled:]))]

    async def read(part, after):
        for batch in batches:
            yield batch

    info = SourceInfo(
        name="source", evidence=Evidence(samples=batches[:1], fully_sampled=len(batches) == 1)
    )
    source = SimpleNamespace(info=info, limiter=None, read=read)
    survey = Survey(source, Pace(), SilentReporter())
    keys = KeySchema((KeyAttribute("id", "S"),))
    try:
        plan = asyncio.run(survey.plan(shape, Write(mode=mode), keys, "target"))
    except DynaferryError:
        return None
    writes = Encoder(plan).encode(Items(records=records))
    return {
        "writes": set(zip(writes.operations, writes.items, strict=True)),
        "rejected": {records[index]["id"]["S"] for index in writes.rejected},
    }
