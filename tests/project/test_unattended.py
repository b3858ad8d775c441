"""What a scheduler sees of a job: its JSON object, its log, its metrics and its advice."""

import pickle
import re
import shlex
import signal
import socket
from pathlib import Path
from typing import get_args
from urllib.request import urlopen

import pytest

import dynaferry
from dynaferry import Follow, Job
from dynaferry.base.errors import DynaferryError, ErrorCode
from dynaferry.cli import handlers, main
from dynaferry.cli.console import Console
from dynaferry.cli.help_texts import COMMANDS
from dynaferry.cli.parser import build_parser
from dynaferry.engine.runner.metrics import exposition
from dynaferry.spec.job import JobSpec
from support.command import eventually, rows_csv, write
from support.db import fresh_name, numbered
from support.proxy import DROP, error, throttled
from support.servers import ROOT

BAD_ROW = "id,n\na,1\nb,2,too many\nc,3\n"
DENIED = error("AccessDeniedException", "no")


def failure(cli, *arguments, status):
    document = cli(*arguments, "--json", status=status).json
    assert document["exit_status"] == status
    assert document["error"]
    return document


def code_of(call, *arguments, **keywords):
    with pytest.raises(DynaferryError) as raised:
        call(*arguments, **keywords)
    return raised.value.error_code


def test_json_ends_a_stop_and_a_refusal_with_the_counts_and_a_code(cli):
    copy = "copy", write("a.csv", BAD_ROW), "out.jsonl"
    stopped = failure(cli, *copy, "--max-rejects=0", "--quiet", status=3)
    assert (stopped["error_code"], stopped["rejected"]) == ("too_many_rejects", 1)
    assert stopped["read"] == stopped["written"] + 1
    assert failure(cli, *copy, status=2)["error_code"] == "needs_resume"
    write("a.csv", "id\nz\n")
    assert failure(cli, *copy, "--resume", status=2)["error_code"] == "input_changed"
    assert cli(*copy, "--restart", "--json").counts("exit_status", "error_code") == (0, None)


@pytest.mark.parametrize(
    "words",
    ["copy a.csv", "nonsense", "ls --wrong", "update t --resume --restart", "ls --timeout 0"],
)
def test_json_ends_wrong_usage(cli, words):
    assert failure(cli, *words.split(), status=2)["error_code"] == "usage"


def test_an_unexpected_error_has_its_own_code(monkeypatch):
    monkeypatch.setattr(handlers, "ls", lambda *_: 1 / 0)
    assert main._outcome(build_parser().parse_args(["ls"]), Console())[:2] == (3, "unexpected")
    monkeypatch.setattr("dynaferry.commands.copy.steps.Copy.commit", lambda _: 1 / 0)
    assert code_of(dynaferry.copy, rows_csv(1), "out.jsonl") == "unexpected"


def test_library_errors_have_the_codes(db, proxy):
    table, brief = db.create(), dynaferry.Connection(retry_for=0)
    for answer, code in (
        (DENIED, "access_denied"),
        (DROP, "unreachable"),
        (throttled(), "throttled"),
    ):
        proxy.on("BatchWriteItem", lambda call, answer=answer: answer)
        job = Job(state=code)
        assert code_of(dynaferry.copy, rows_csv(1), str(table), connection=brief, job=job) == code
        proxy.heal()
    add = dynaferry.Write(update_expression="ADD total :n")
    records = write("a.jsonl", '{"id": "a", "n": 1}\n'), str(table)
    assert code_of(dynaferry.copy, *records, write=add, job=Job(job_id="x")) == "state_not_lasting"
    dynaferry.copy(*records, write=add)
    assert code_of(dynaferry.copy, *records, write=add) == "already_ran"
    # An error that a worker raises reaches the job as a pickle.
    assert pickle.loads(pickle.dumps(DynaferryError("x", code="usage"))).error_code == "usage"


def test_a_job_that_is_taken_over_says_so(cli, db, proxy):
    bucket, s3 = db.bucket(), db.client("s3")
    gate = proxy.gate("BatchWriteItem")
    copy = "copy", rows_csv(1), db.create(), f"--state=s3://{bucket}/", "--json"
    running = cli.start(*copy, main="support.short_leases")
    gate.wait()
    (head,) = s3.list_objects_v2(Bucket=bucket, Prefix="heads/")["Contents"]
    taken = '{"dynaferry_state": 1, "counter": 1000, "run": "another", "held": true}'
    s3.put_object(Bucket=bucket, Key=head["Key"], Body=taken)
    assert running.wait(3).json["error_code"] == "taken_over"


def test_the_manual_lists_every_code():
    page = (ROOT / "docs" / "reference" / "results.md").read_text()
    table = page.partition("## Error codes")[2].partition("\n## ")[0]
    assert re.findall(r"(?m)^\| `(\w+)`", table) == list(get_args(ErrorCode))


def test_many_tables_give_their_common_code_and_their_counts(cli, db, proxy):
    name = fresh_name()
    for letter in "ab":
        db.create(name=f"{name}-{letter}", items=numbered(2))
    copy = "copy", f"ddb://{name}-*", f"ddb://to-{name}-*", "--create"

    def is_second(call):
        return f"{name}-b".encode() in call.body

    proxy.on("DescribeTable", lambda call: DENIED if is_second(call) else None)
    assert failure(cli, *copy, status=2)["error_code"] == "access_denied"
    proxy.heal()

    proxy.on("BatchWriteItem", lambda call: DENIED if is_second(call) else None)
    stopped = failure(cli, *copy, status=3)
    assert (stopped["error_code"], stopped["written"]) == ("access_denied", 2)
    assert len(stopped["tables"]) == 2
    proxy.heal()

    again = "copy", f"ddb://{name}-*", f"ddb://again-{name}-*", "--create"
    # The first table counts whether an earlier run finished it or this one did.
    proxy.gate("BatchWriteItem", is_second)
    for command in ((*copy, "--resume"), again):
        running = cli.start(*command, "--json", main="support.short_deadline")
        eventually(lambda running=running: "1 of 2 tables done" in running.err)
        running.process.send_signal(signal.SIGINT)
        assert running.wait(130).counts("error_code", "written") == ("interrupted", 2)


def test_a_job_that_only_waits_logs_plain_lines_unless_it_is_quiet_or_short(cli, db, proxy):
    copy = "copy", rows_csv(1), db.create()
    assert "running for" not in cli(*copy).err
    proxy.gate("DescribeTable")
    quiet = cli.start(*copy, "--quiet", main="support.short_deadline")
    eventually(lambda: len(proxy.made("DescribeTable")) > 1)
    logging = cli.start(*copy, main="support.short_deadline")
    eventually(lambda: logging.err.count("\n") >= 3)
    assert re.match(r"(Starting: running for [\d.]+ s\n){3}", logging.err)
    assert quiet.err == ""


def test_any_job_serves_metrics_on_the_given_address(cli, db, proxy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        copy = "copy", rows_csv(1), db.create(), "--metrics-port", port
        # The default address is the one that is taken.
        assert "on 127.0.0.1" in failure(cli, *copy, status=2)["error"]
        gate = proxy.gate("BatchWriteItem")
        running = cli.start(*copy, "--metrics-host=127.0.0.2")
        gate.wait()
        with urlopen(f"http://127.0.0.2:{port}/metrics") as metrics:
            text = metrics.read().decode()
    assert 'dynaferry_phase{phase="copying"} 1\n' in text
    assert "dynaferry_records_written_total 0\n" in text
    assert "verified" not in text
    assert failure(cli, *copy, status=2)["error_code"] == "already_running"
    gate.open()
    running.wait()
    assert r'{phase="a\"\\\n"}' in exposition({"phase": 'a"\\\n'}, is_sync=False)
    sync = JobSpec(command="sync", source="old", target="new", follow=Follow(metrics_port=port))
    assert sync.job.metrics_port == port


def test_jobs_takes_its_options_before_or_after_the_action(cli):
    options = ["--state", "there", "--region", "eu-west-1"]
    for action in (name.split()[1] for name in COMMANDS if name.startswith("jobs ")):
        words = [action] if action in ("init", "restore") else [action, "3f2a"]
        for at in (0, 2, 4):
            parsed = vars(
                build_parser("", "jobs").parse_args(["jobs", *options[:at], *words, *options[at:]])
            )
            assert (parsed["Job.state"], parsed["Connection.region"]) == ("there", "eu-west-1")
    cli("jobs", "--state=a", "init", "--state=b", status=2).says("given twice")
    with_state = [name for name in COMMANDS if name in ("copy", "verify", "sync", "run", "undo")]
    assert all("--state" in COMMANDS[name].common_options for name in with_state)


def test_advice_leads_to_the_state_that_the_job_was_given(cli, monkeypatch):
    copy = "copy", write("a.csv", BAD_ROW), "out.jsonl", "--state", "my state"
    cli(*copy, "--max-rejects=0", status=3)
    refused = cli(*copy, "--drop=n", "--json", status=2)
    advice = re.search(r"`dynaferry (jobs .* forget \w+)`", refused.err)
    assert advice[0] in refused.json["error"]
    state = Path("my state").absolute()
    monkeypatch.chdir("..")
    cli(*shlex.split(advice[1]))
    assert dynaferry.jobs(state=state).jobs == []
