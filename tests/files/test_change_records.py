import base64
import json

import pytest

import dynaferry
from dynaferry import Format, Read, RefusedError, StoppedError
from support.command import json_lines, read_items, read_lines, write
from support.db import item

MILLISECONDS = 1_600_000_000_000


def change(name, id, new=None, old=None, **more):
    images = {"NewImage": new, "OldImage": old}
    images = {image: item(id, v=v) for image, v in images.items() if v is not None}
    return {"eventName": name, "dynamodb": {"Keys": item(id), **images, **more}}


def kinesis(at, *what, table="t", **images):
    record = change(*what, **images, ApproximateCreationDateTime=MILLISECONDS + at)
    about = {"recordFormat": "application/json", "tableName": table}
    return record | about | {"eventID": f"{at}{what}{images}"}


def streamed(sequence, *what, **images):
    stamps = {"SequenceNumber": str(sequence), "ApproximateCreationDateTime": 2e9 - sequence}
    return change(*what, **images, **stamps)


def firehose(name, *records):
    return write(name, "".join(map(json.dumps, records)))


def left_by(source, **options):
    dynaferry.copy(source, "out.jsonl", format=Format(overwrite=True), **options)
    return read_items("out.jsonl")


def test_changes_are_replayed_in_the_order_of_their_times_across_files(db):
    twice = kinesis(2, "INSERT", "a", 1)
    firehose("in/1", kinesis(9, "MODIFY", "b", 2), kinesis(5, "REMOVE", "a"), twice)
    firehose("in/2", kinesis(1, "INSERT", "b", 1), twice, kinesis(3, "REMOVE", "old"))
    table = db.create(items=[item("old"), item("other")])
    assert dynaferry.copy("in", str(table)).rows_passed_over == 1
    table.holds(item("b", v=2), item("other"))
    assert left_by("./in") == [item("b", v=2)]
    with pytest.raises(RefusedError, match="--delete-extra"):
        dynaferry.verify("in", str(table), check=dynaferry.Check(repair=True, delete_extra=True))


def test_lambda_events_go_by_their_sequence_numbers():
    events = [
        {"Records": [streamed(100, "MODIFY", "a", 2), streamed(101, "REMOVE", "b")]},
        {"Records": []},
        {"Records": [streamed(99, "INSERT", "a", 1), streamed(98, "INSERT", "b", 1)]},
    ]
    assert left_by(json_lines("events.jsonl", events)) == [item("a", v=2)]


def test_a_record_inside_kinesis_has_its_binary_decoded_twice():
    record = kinesis(1, "INSERT", "a", {"L": [{"B": base64.b64encode(b"AAE=").decode()}]})
    data = base64.b64encode(json.dumps(record).encode()).decode()
    for wrapped in ({"kinesis": {"data": data}}, {"Data": data, "PartitionKey": "p"}):
        source = json_lines("event.json", [{"Records": [wrapped]}])
        assert left_by(source) == [item("a", v={"L": [{"B": "AAE="}]})]


def test_changes_of_one_moment_go_by_their_images_or_are_refused():
    firehose("in/1", kinesis(1, "MODIFY", "a", new=3, old=2))
    firehose("in/2", kinesis(1, "MODIFY", "a", new=2, old=1))
    assert left_by("./in") == [item("a", v=3)]

    put, removal = kinesis(1, "INSERT", "b", 1), kinesis(1, "REMOVE", "b")
    assert left_by(firehose("./one", put, removal, put)) == []
    firehose("in/1", put)
    firehose("in/2", removal)
    with pytest.raises(RefusedError, match=r'item \{"id":"b"\} in in/1, in/2 came last'):
        left_by("./in")
    firehose("in/3", kinesis(0, "INSERT", "b", 0))
    assert left_by("./in") == [item("b", v=1)]


def test_a_change_with_no_new_image_is_a_reject_and_no_delete(db):
    table = db.create(items=[item("a")])
    summary = dynaferry.copy(firehose("part", kinesis(1, "MODIFY", "a")), str(table))
    table.holds(item("a"))
    (reject,) = read_lines(summary.rejects_file)
    assert "no NewImage" in reject["reason"]
    reject["record"] = kinesis(1, "MODIFY", "b", 1)
    dynaferry.copy(json_lines("fixed.jsonl", [reject]), str(table))
    table.holds(item("a"), item("b", v=1))


def test_changes_of_several_tables_need_a_choice():
    firehose("in/1", kinesis(1, "INSERT", "a", 1))
    firehose("in/2", kinesis(2, "REMOVE", "a", table="u"))
    with pytest.raises(RefusedError, match=r"'t', 'u'.*--table"):
        left_by("./in")
    with pytest.raises(RefusedError, match="no changes of the table 'x'"):
        left_by("./in", read=Read(table="x"))
    assert left_by("./in", read=Read(table="t")) == [item("a", v=1)]


@pytest.mark.parametrize("other", [item("a"), streamed(1, "REMOVE", "a")])
def test_what_has_no_common_order_is_refused(other):
    firehose("in/1", other)
    firehose("in/2", kinesis(1, "INSERT", "a", 1))
    with pytest.raises(RefusedError, match="order"):
        left_by("./in")


def test_changes_after_many_files_of_items_stop_the_job():
    for number in range(100):
        firehose(f"in/{number}", item("a"))
    firehose("in/100", kinesis(1, "INSERT", "a", 1))
    with pytest.raises(StoppedError, match="in/100 holds change records"):
        left_by("./in")


def test_a_replay_resumes_where_it_stopped(db):
    firehose("in/1", kinesis(9, "REMOVE", "a"), kinesis(8, "INSERT", "b", 1))
    firehose("in/2", kinesis(1, "INSERT", "a", 1), kinesis(2, "MODIFY", "c"))
    table = db.create()
    with pytest.raises(StoppedError):
        dynaferry.copy("in", str(table), job=dynaferry.Job(max_rejects=0))
    summary = dynaferry.copy("in", str(table), job=dynaferry.Job(resume=True))
    assert (summary.read, summary.rejected) == (4, 1)
    table.holds(item("b", v=1))


def test_change_records_can_be_kept_as_plain_records():
    source = firehose("part", kinesis(1, "REMOVE", "a"))
    dynaferry.copy(source, "out.jsonl", format=Format(from_format="json"))
    assert read_items("out.jsonl")[0]["eventName"] == {"S": "REMOVE"}


def test_a_replay_does_not_pass_over_a_file_with_no_ending():
    firehose("in/1/a.json", kinesis(1, "INSERT", "a", 1), kinesis(2, "INSERT", "b", 1))
    firehose("in/2/b", kinesis(3, "REMOVE", "a"))
    with pytest.raises(RefusedError, match=r"'\./in/\*\*/\*' takes them all"):
        left_by("./in")
    assert left_by("in/**/*") == [item("b", v=1)]
