"""Conditional writes as PartiQL statements: the same result as single writes, or else those."""

from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings, strategies as st

import dynaferry
from dynaferry import Job, Pace, Shape, Write
from dynaferry.connectors.dynamodb import statement_batches
from dynaferry.connectors.dynamodb.guards import Guard
from dynaferry.connectors.dynamodb.item_writes import ItemWrite, action_of
from dynaferry.connectors.dynamodb.newer_by import Newer
from dynaferry.connectors.dynamodb.statements import probe_of, statement_of
from dynaferry.engine.encoding.edit_encoder import edits_of
from dynaferry.model.batches import RawItems
from dynaferry.model.changes import Change
from dynaferry.model.edits import Edit, Editor
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from support.command import json_lines
from support.db import bag, item, numbered
from support.generators import attributes, names, values
from support.proxy import DROP, error, reply

KEYS = KeySchema((KeyAttribute("id", "S"),))
BATCH, SINGLES = "BatchExecuteStatement", ("PutItem", "UpdateItem")
AWKWARD = [
    "select",
    "a b",
    "é",
    "a.b",
    "l[0]",
    "?",
    "it's",
    'q"',
    "--",
    "/*",
    "a\\",
    "1",
    "{x}",
    ";",
]
DATES = ["2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z", "2026-01-01T05:00:00+05:00", "2026-01-01"]


@pytest.fixture(autouse=True)
def _statements_from_the_start(monkeypatch):
    monkeypatch.setattr(statement_batches, "FIRST_CREDIT", 200)


class Notes(dynaferry.Reporter):
    def __init__(self):
        self.all = []

    def note(self, message):
        self.all += [message] * ("PartiQL" in message)


def singles(proxy):
    return sum(len(proxy.made(operation)) for operation in SINGLES)


def is_probe(call):
    return b"dynaferry probe" in call.body


@st.composite
def cases(draw):
    """Draw a stored item or none, and a write that was worked out from it or from another."""
    some = st.dictionaries(
        st.sampled_from(["a", *AWKWARD]) | names.filter("id".__ne__), values, max_size=2
    )
    read = item("k") | draw(some)
    stored = draw(st.sampled_from([read, read, None, read | draw(some), item("k")]))
    after = {n: v for n, v in read.items() if n == "id" or draw(st.booleans())} | draw(some)
    kind = draw(st.sampled_from(["guarded", "guarded", "insert", "merge", "newer"]))
    if kind == "insert":
        return stored, ItemWrite("Put", item("k"), after, exists=False)
    if kind == "guarded":
        change = Change(read, after | item("k", new=1), frozenset(draw(some)))
        return stored, Guard(keys=KEYS, whole=draw(st.booleans())).write(change)
    times = st.sampled_from([*({"S": date} for date in DATES), {"N": "1"}, {"N": "2"}])
    ours, sets = draw(times), draw(some)
    newer = Newer("at", ours, "S" in ours and draw(st.booleans())) if kind == "newer" else None
    stored = (stored or read) | draw(st.dictionaries(st.just("at"), times))
    removes = [name for name in draw(some) if name not in (*sets, "at")]
    return stored, ItemWrite("Update", item("k"), sets | {"at": ours}, removes, newer=newer)


def test_a_statement_does_what_its_single_write_does(db):
    one, other, seen = db.create(), db.create(), Counter()

    def run(table, stored, send):
        table.call(
            *(("PutItem",) if stored else ("DeleteItem",)),
            **{"Item" if stored else "Key": stored or item("k")},
        )
        return send(), bag(table.items())

    @settings(max_examples=250)
    @given(cases())
    def check(case):
        stored, write = case
        statement = statement_of(other.name, write)
        seen["alone"] += statement is None
        if statement is None:
            return

        def execute(statement):
            (response,) = db.call(BATCH, Statements=[msgspec.to_builtins(statement)])["Responses"]
            return response.get("Error", {}).get("Code")

        def alone():
            kind, request = action_of(write)
            try:
                return one.call(f"{kind}Item", **request) and None
            except Exception as failure:
                assert "ConditionalCheckFailed" in str(failure)  # noqa: PT017
                return "DuplicateItem" if kind == "Put" else "ConditionalCheckFailed"

        probe, expected = probe_of(other.name, write)
        assert run(other, stored, lambda: execute(probe)) == (expected, bag(filter(None, [stored])))
        outcome, items = run(one, stored, alone)
        assert run(other, stored, lambda: execute(statement)) == (outcome or None, items)
        seen[outcome or None] += 1

    check()
    assert min(seen[one] for one in ("alone", None, "DuplicateItem", "ConditionalCheckFailed")) > 2


@settings(max_examples=60)
@given(
    attributes,
    st.sampled_from(
        [
            Shape(set={"c": "{a}-{b}"}),
            Shape(set={"a.x": "1"}, where="b IS NOT MISSING"),
            Shape(rename={"a": 'q"'}, types={"b": "S"}),
            Shape(drop=["a"]),
        ]
    ),
)
def test_an_edit_that_decodes_only_some_attributes_makes_the_same_write(stored, shape):
    batch = RawItems(records=[msgspec.json.encode(item("k", other=1) | stored)])

    def made(whole):
        writes = edits_of(batch, Editor(shape, KEYS, Edit(whole=whole)), KEYS, frozenset())
        return writes.rejected, [Guard(keys=KEYS).write(change) for change in writes.changes]

    assert made(whole=False) == made(whole=True)


def test_inserts_merges_edits_and_undos_go_25_to_a_request(db, proxy):
    table = db.create(items=numbered(10, old=1))
    rows = json_lines("rows.jsonl", numbered(100))
    inserted = dynaferry.copy(rows, str(table), write=Write(mode="insert"))
    later = json_lines("later.jsonl", [item(f"k{n}", n=50, m=1) for n in range(100)])
    merged = dynaferry.copy(later, str(table), write=Write(mode="merge", newer_by="n"))
    assert (inserted.written, inserted.skipped, merged.written, merged.skipped) == (90, 10, 50, 50)
    before = table.items()
    assert (
        Counter((one["n"]["N"], "m" in one, "old" in one) for one in before)["50", True, True] == 10
    )

    edited = dynaferry.update(str(table), set={"label": "{id}"}, job=Job(undo_log="a.undo"))
    assert (edited.written, table.column("label")["k7"]) == (100, "k7")
    assert dynaferry.undo("a.undo").written == 100
    assert bag(table.items()) == bag(before)
    assert singles(proxy) <= 8
    assert sum(map(is_probe, proxy.made(BATCH))) == 4


def test_a_merge_that_finds_no_items_soon_stops_paying_for_statements(db, proxy, monkeypatch):
    monkeypatch.setattr(statement_batches, "FIRST_CREDIT", 0)
    table = db.create()
    dynaferry.copy(json_lines("rows.jsonl", numbered(600)), str(table), write=Write(mode="merge"))
    assert bag(table.items()) == bag(numbered(600))
    assert 0 < sum(len(call.json["Statements"]) for call in proxy.made(BATCH)) <= 100


def each(code):
    return lambda call: reply(
        {"Responses": [{"Error": {"Code": code}}] * len(call.json["Statements"])}
    )


ANSWERS = {
    "denied": lambda call: error("AccessDeniedException"),
    "each denied": each("AccessDenied"),
    "unknown": lambda call: error("UnknownOperationException"),
    "invalid": each("ValidationError"),
    "too few": lambda call: reply({"Responses": []}),
    "another form": lambda call: reply({"Responses": {}}),
}


@pytest.mark.parametrize("at_probe", [True, False])
@pytest.mark.parametrize("answer", ANSWERS)
def test_any_other_answer_leads_to_single_writes_and_one_note(
    db, proxy, monkeypatch, answer, at_probe
):
    monkeypatch.setattr("dynaferry.connectors.dynamodb.sink.LATE_WRITE_SECONDS", 0)
    table, notes = db.create(items=numbered(60)), Notes()
    proxy.on(BATCH, lambda call: ANSWERS[answer](call) if at_probe or not is_probe(call) else None)
    summary = dynaferry.update(
        str(table), set={"x": "1"}, job=Job(undo_log="a.undo"), reporter=notes
    )
    assert (summary.written, len(notes.all)) == (60, 1)
    assert ("PartiQLUpdate" in notes.all[0]) == ("denied" in answer)
    assert bag(table.items()) == bag(numbered(60, x="1"))
    assert len(proxy.made(BATCH)) == 1 or not at_probe
    # The undo would wait for the writes whose fate the odd reply has left unknown.
    if at_probe or answer not in ("too few", "another form"):
        dynaferry.undo("a.undo")
        assert bag(table.items()) == bag(numbered(60))


def test_a_server_that_ignores_conditions_gets_no_statement(db, proxy):
    table = db.create(items=numbered(30))
    proxy.on(BATCH, lambda call: reply({"Responses": [{}]}))
    assert dynaferry.update(str(table), set={"x": "1"}).written == 30
    assert (len(proxy.made(BATCH)), singles(proxy)) == (1, 30)


@pytest.mark.parametrize("job", ["insert", "update"])
@pytest.mark.parametrize(
    "fault", ["lost", "ThrottlingError", "InternalServerError", "TransactionConflict"]
)
def test_each_write_counts_once_through_a_fault(db, proxy, monkeypatch, job, fault):
    monkeypatch.setattr("dynaferry.connectors.dynamodb.sink.LATE_WRITE_SECONDS", 0)
    table, faults = db.create(items=numbered(5 if job == "insert" else 40, old=1)), [fault]

    def once(call):
        if is_probe(call) or not faults or not faults.pop():
            return None
        *others, last = call.json["Statements"]
        is_applied = fault in ("lost", "InternalServerError")
        responses = call.forward({"Statements": others + [last] * is_applied}).json["Responses"]
        failed = [*responses[: len(others)], {"Error": {"Code": fault}}]
        return DROP if fault == "lost" else reply({"Responses": failed})

    proxy.on(BATCH, once)
    if job == "insert":
        rows = json_lines("rows.jsonl", numbered(40, new=1))
        summary = dynaferry.copy(rows, str(table), write=Write(mode="insert"))
        expected = (35, 5), [*numbered(5, old=1), *numbered(40, new=1)[5:]]
    else:
        summary = dynaferry.update(str(table), set={"x": "1"})
        expected = (40, 0), numbered(40, old=1, x="1")
    assert not faults
    assert ((summary.written, summary.skipped), bag(table.items())) == (
        expected[0],
        bag(expected[1]),
    )


def test_an_edit_keeps_what_the_application_writes_between_the_scan_and_the_statement(db, proxy):
    table = db.create(items=numbered(30))

    def meddle(call):
        if is_probe(call):
            table.put(item("k1", n=100))
            table.call("DeleteItem", Key=item("k2"))

    proxy.on(BATCH, meddle)
    # One page holds every item, so the scan has ended before the first statement.
    summary = dynaferry.update(str(table), set={"x": "n{n}"}, read=dynaferry.Read(segments=1))
    labels = table.column("x")
    assert (summary.written, summary.skipped, labels["k1"], "k2" in labels) == (
        29,
        1,
        "n100",
        False,
    )


def test_failed_conditions_count_against_a_rate_limit(db, proxy, monkeypatch):
    table, units, record = db.create(items=numbered(100)[::2]), [], RateLimiter.record

    def with_units(call):
        answer = call.forward().json
        made = {"CapacityUnits": sum("Error" not in one for one in answer["Responses"])}
        return reply(answer | {"ConsumedCapacity": [made | {"Table": made}]})

    def note(limiter, reservation, done, refused, consumed):
        units.append(consumed["table"])
        record(limiter, reservation, done, refused, consumed)

    proxy.on(BATCH, with_units)
    monkeypatch.setattr(RateLimiter, "record", note)
    rows = json_lines("rows.jsonl", numbered(100))
    dynaferry.copy(rows, str(table), write=Write(mode="insert"), pace=Pace(max_wcu=2000))
    assert (sum(units), singles(proxy) < 10) == (100, True)


def test_statements_are_not_used_where_they_would_mean_something_else(db, proxy):
    def statements(table, target=str, **options):
        before = len(proxy.made(BATCH))
        rows = json_lines("rows.jsonl", numbered(120))
        dynaferry.copy(rows, target(table), **{"write": Write(mode="insert")} | options)
        assert len(table.items()) == 120
        return sum(len(call.json["Statements"]) for call in proxy.made(BATCH)[before:])

    assert statements(db.create(), lambda table: table.describe()["TableArn"]) == 0
    assert statements(db.create(stream="NEW_IMAGE")) == 0
    assert statements(db.create(), write=Write(mode="insert", batch_size=1)) == 0
    assert statements(db.create(), write=Write(newer_by="n")) == 0
    # ministack does not say what a batch has cost each index, so no limit could be kept.
    assert statements(db.create(), pace=Pace(max_wcu=200)) < 110
