import hashlib
import json
import logging
import re
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

import dynaferry
from dynaferry.aws_lambda import handler
from support.application import writing_to
from support.command import eventually, job_status, write
from support.db import Db, bag, item, numbered
from support.generators import ALL_TYPES
from support.proxy import DROP, Reply, error
from support.servers import ROOT

BOTH = "NEW_AND_OLD_IMAGES"


def event(*changes):
    """Each change is a name, the keys and the new image."""
    return {
        "Records": [
            {
                "eventName": name,
                "dynamodb": {
                    "Keys": keys,
                    "SequenceNumber": str(n),
                    **({"NewImage": new} if new else {}),
                },
            }
            for n, (name, keys, new) in enumerate(changes, 1)
        ]
    }


def insert(new):
    return "INSERT", {"id": new["id"]}, new


@pytest.fixture
def target(db, monkeypatch):
    def make(*keys, **settings):
        table = db.create(*keys, **settings)
        monkeypatch.setenv("TARGET_TABLE", table.name)
        return table

    return make


def test_binary_is_intact_in_keys_and_at_any_depth(target):
    table, key = target("id:B"), {"id": {"B": "3q0="}}
    assert handler(event(insert(ALL_TYPES | key))) == {"batchItemFailures": []}
    table.holds(ALL_TYPES | key)
    handler(event(("REMOVE", key, None)))
    table.holds()


def test_a_delete_from_before_the_deployment_is_ignored(target, monkeypatch):
    monkeypatch.setenv("NOT_BEFORE", "1000")
    table = target(items=[item("a"), item("b")])
    removals = event(*[("REMOVE", item(key), None) for key in "ab"])
    for record, made in zip(removals["Records"], (999, 1000), strict=True):
        record["dynamodb"]["ApproximateCreationDateTime"] = made
    assert handler(removals) == {"batchItemFailures": []}
    table.holds(item("a"))


def test_records_apply_in_order_and_only_our_mark_is_stripped(target):
    table = target()
    marked, theirs = item("b", v=2, anything="dynaferry-mark:1"), item("c", migrate="yes")
    handler(
        event(insert(item("a", v=1)), insert(marked), ("REMOVE", item("a"), None), insert(theirs))
    )
    table.holds(item("b", v=2), theirs)


def test_a_named_mark_attribute_is_stripped_whatever_it_holds(target, monkeypatch):
    table = target()
    monkeypatch.setenv("MARK_ATTRIBUTE", "migrate")
    handler(event(insert(item("c", migrate={"BOOL": True}))))
    table.holds(item("c"))


@pytest.mark.parametrize("refused_by", ["us", "the service"])
def test_the_first_failure_is_reported_and_no_content_is_logged(target, proxy, caplog, refused_by):
    table, bad = (
        target(indexes=["g:N"]),
        item("b", secret="hunter2", g="hunter2" if refused_by == "us" else 1),
    )
    proxy.on(
        "BatchWriteItem",
        lambda call: error("ValidationException", "hunter2") if bad in call.items else None,
    )
    with caplog.at_level(logging.INFO, "dynaferry"):
        assert handler(event(insert(item("a")), insert(bad), insert(item("c")))) == {
            "batchItemFailures": [{"itemIdentifier": "2"}]
        }
    table.holds(item("a"))
    assert '{"id": {"S": "b"}}' in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    "refusal",
    [
        error("ValidationException", "KMS key disabled error: the key is disabled"),
        error("ValidationException", "the table is being moved"),
        error("AccessDeniedException", "KMS key access denied error: no"),
    ],
)
def test_a_fault_of_the_table_is_waited_out_and_blamed_on_no_record(
    target, proxy, caplog, monkeypatch, refusal
):
    table, records = target(), event(insert(item("a")), insert(item("b")))
    proxy.on("BatchWriteItem", lambda call: refusal)
    with pytest.raises(ClientError, match=refusal.json["message"]):
        handler(records, mock.Mock(get_remaining_time_in_millis=lambda: 1000))
    monkeypatch.setattr("dynaferry.aws_lambda.time.sleep", lambda seconds: proxy.heal())
    context = mock.Mock(get_remaining_time_in_millis=lambda: 900_000)
    assert handler(records, context) == {"batchItemFailures": []}
    table.holds(item("a"), item("b"))
    assert refusal.json["message"] in caplog.text
    assert "stopped at the key" not in caplog.text


@pytest.mark.parametrize("fault", ["write", "read", "unprocessed"])
def test_an_outage_is_waited_out_and_blamed_on_no_record(db, target, proxy, monkeypatch, fault):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    source, table = db.create(items=[item("a")]), target()
    records = event(("MODIFY", item("a"), None))
    records["Records"][0]["eventSourceARN"] = source.describe()["TableArn"] + "/stream/2026"
    if fault == "unprocessed":
        proxy.on("BatchWriteItem", lambda call: call.leave_unprocessed(lambda entry: True))
    else:
        proxy.on("GetItem" if fault == "read" else "BatchWriteItem", lambda call: DROP)
        with pytest.raises(ConnectionClosedError):
            handler(records, mock.Mock(get_remaining_time_in_millis=lambda: 1000))
    monkeypatch.setattr("time.sleep", lambda seconds: seconds == 10 and proxy.heal())
    context = mock.Mock(get_remaining_time_in_millis=lambda: 900_000)
    assert handler(records, context) == {"batchItemFailures": []}
    table.holds(item("a"))


def test_a_shape_that_overflows_the_environment_is_refused(cli):
    # Lambda measures the variables as JSON, in which each quote of the shape takes four bytes.
    cli("lambda", "package", "f.zip", "--set", "a=" + '"' * 1000, status=2).says("4 KB")
    assert not list(Path().glob("f.*"))
    cli("lambda", "package", "f.zip", "--set", "a=" + "x" * 3500)


def test_unprocessed_items_are_sent_again_and_a_missing_image_is_read(db, target, proxy):
    source, table = db.create(items=[ALL_TYPES]), target()
    proxy.on("BatchWriteItem", lambda call: call.leave_unprocessed(lambda entry: call.number < 3))
    keys_only = event(("MODIFY", item("all"), None))
    keys_only["Records"][0]["eventSourceARN"] = source.describe()["TableArn"] + "/stream/2026"
    assert handler(keys_only) == {"batchItemFailures": []}
    table.holds(ALL_TYPES)


def test_the_public_sample_events(samples, target):
    for path in sorted((samples / "lambda-events").glob("*.json")):
        sample = json.loads(path.read_text())
        changes = [
            record["dynamodb"] | {"name": record["eventName"]}
            for record in sample.get("Records", [sample])
        ]
        table = target(
            *(f"{name}:{next(iter(value))}" for name, value in changes[0]["Keys"].items())
        )
        # One hand-written record has an empty set, which no table can hold.
        impossible = [
            change for change in changes if {"SS": []} in change.get("NewImage", {}).values()
        ]
        assert handler(sample) == {
            "batchItemFailures": [{"itemIdentifier": c["SequenceNumber"]} for c in impossible]
        }
        changes = [change for change in changes if change not in impossible]
        last = {str(bag([change["Keys"]])): change for change in changes}
        table.holds(*(change["NewImage"] for change in last.values() if change["name"] != "REMOVE"))


def test_the_bundle_needs_only_boto3_and_its_template_is_clean(cli):
    write("t.py", "def f(r):\n    return r\n")
    cli("lambda", "package", "out.zip", "--set", "pk=USER#{id}", "--transform", "t.py:f")
    cli("lambda", "package", "out.zip", status=2).says("--overwrite")
    assert Path("out.zip").stat().st_size < 100_000
    zipfile.ZipFile("out.zip").extractall("bundle")
    write("bundle/boto3.py", "")
    write(
        "bundle/botocore/exceptions.py",
        "BotoCoreError = ClientError = ParamValidationError = Exception",
    )
    subprocess.run(
        [sys.executable, "-S", "-E", "-c", "import dynaferry.aws_lambda, transform"],
        cwd="bundle",
        check=True,
    )
    subprocess.run([Path(sys.executable).with_name("cfn-lint"), "out.template.json"], check=True)
    template = json.loads(Path("out.template.json").read_text())
    manual = (ROOT / "docs/reference/lambda.md").read_text()
    assert [name for name in template["Parameters"] if f"`{name}`" not in manual] == []
    resources = template["Resources"]
    mapping, (policy,) = (
        resources["Mapping"]["Properties"],
        resources["Role"]["Properties"]["Policies"],
    )
    assert (mapping["StartingPosition"], mapping["FunctionResponseTypes"]) == (
        "TRIM_HORIZON",
        ["ReportBatchItemFailures"],
    )
    assert [
        grant["Action"]
        for grant in policy["PolicyDocument"]["Statement"]
        if grant.get("Resource") == "*"
    ] == [["dynamodb:ListStreams"]]
    (decrypt,) = [
        grant
        for grant in policy["PolicyDocument"]["Statement"]
        if grant.get("Action") == ["kms:Decrypt"]
    ]
    assert decrypt["Condition"] == {"StringLike": {"kms:ViaService": "dynamodb.*.amazonaws.com"}}
    timeout = resources["Function"]["Properties"]["Timeout"]
    assert timeout * mapping["MaximumRetryAttempts"] > 24 * 3600


def test_the_deployed_bundle_migrates_a_marked_table_while_a_writer_runs(cli, db):
    source, new = db.create(items=[*numbered(150), ALL_TYPES]), db.create("pk:S")
    write("t.py", "def f(r):\n    return {**r, 'moved': True}\n")
    shape = ["--set", "pk=USER#{id}", "--transform", "t.py:f"]
    cli("lambda", "deploy", source, new, *shape, status=2).says("--enable-stream")
    for _ in range(2):
        cli("lambda", "deploy", source, new, *shape, "--enable-stream")
    assert len(Deployed(source, new).triggers()) == 1
    with writing_to(source, 170):
        cli("mark", source)
    eventually(
        lambda: cli("verify", source, new, *shape, "--ignore", "migrate", status=None).status == 0
    )
    assert not new.column("migrate", key="pk")
    cli("mark", source, "--clear")
    cli("verify", source, new, *shape)
    cli("lambda", "remove", source, new).says("Removed")
    assert Deployed(source, new).parts() == set()


def test_a_packaged_template_runs_with_only_its_required_parameters(cli, db):
    source, new, bucket = db.create(stream="KEYS_ONLY"), db.create(), db.bucket()
    cli("lambda", "package", "out.zip")
    db.client("s3").upload_file("out.zip", bucket, "out.zip")
    parameters = {
        "SourceStreamArn": source.describe()["LatestStreamArn"],
        "TargetTableArn": new.describe()["TableArn"],
        "CodeBucket": bucket,
    }
    db.client("cloudformation").create_stack(
        StackName=f"packaged-{bucket}",
        TemplateBody=Path("out.template.json").read_text(),
        Parameters=[{"ParameterKey": k, "ParameterValue": v} for k, v in parameters.items()],
        Capabilities=["CAPABILITY_IAM"],
    )
    source.put(item("a"))
    eventually(lambda: new.items() == [item("a")])
    db.client("cloudformation").delete_stack(StackName=f"packaged-{bucket}")


class Deployed:
    """What exists in AWS for a pair of tables, found by its documented name."""

    def __init__(self, source, new):
        self.source, self.client = source, source.db.client
        parts = json.dumps([source.db.region, source.name, new.db.region, new.name])
        self.digest = hashlib.sha256(parts.encode()).hexdigest()[:12]
        self.name = f"dynaferry-{source.name[:18]}-{new.name[:18]}-{self.digest}".replace(".", "_")

    def parts(self):
        stacks = self.client("cloudformation").describe_stacks()["Stacks"]
        listings = {
            "stack": [s["StackName"] for s in stacks if s["StackStatus"] != "DELETE_COMPLETE"],
            "function": self.client("lambda").list_functions(),
            "trigger": self.triggers(),
            "role": self.client("iam").list_roles(),
            "queue": self.client("sqs").list_queues(),
            "bucket": self.client("s3").list_buckets(),
        }
        return {part for part, listing in listings.items() if self.digest in str(listing)}

    def stack(self):
        name = self.name.replace("_", "-")
        return self.client("cloudformation").describe_stacks(StackName=name)["Stacks"][0]

    def triggers(self):
        mappings = self.client("lambda").list_event_source_mappings()["EventSourceMappings"]
        return [mapping for mapping in mappings if self.source.name in mapping["EventSourceArn"]]

    def variables(self):
        function = self.client("lambda").get_function_configuration(FunctionName=self.name)
        return function["Environment"]["Variables"]

    def grants(self):
        policy = self.client("iam").get_role_policy(RoleName=self.name, PolicyName="dynaferry")
        statements = policy["PolicyDocument"]["Statement"]
        return {action: one["Resource"] for one in statements for action in one["Action"]}

    def queue(self):
        return self.client("sqs").get_queue_url(QueueName=self.name)["QueueUrl"]

    def add_failure(self):
        self.client("sqs").send_message(QueueUrl=self.queue(), MessageBody="a batch")


EVERY_PART = {"stack", "function", "trigger", "role", "queue", "bucket"}


@pytest.fixture
def pair(db):
    source, new = db.create(stream=BOTH), db.create()
    return source, new, Deployed(source, new)


def test_deploy_runs_the_packaged_template_and_updates_only_what_changed(cli, db, pair):
    source, new, deployed = pair
    assert dynaferry.deploy_lambda(source.name, new.name) == deployed.name
    cli("lambda", "deploy", source, new).says("now applies", deployed.queue())
    assert deployed.stack()["StackStatus"] == "CREATE_COMPLETE"
    assert deployed.parts() == EVERY_PART
    assert "dynamodb:GetItem" not in deployed.grants()
    assert deployed.grants()["kms:Decrypt"] == "arn:aws:kms:*:*:key/*"
    assert deployed.grants()["logs:PutLogEvents"].endswith(f"/aws/lambda/{deployed.name}:*")

    cli("lambda", "package", "out.zip")
    running = db.client("cloudformation").get_template(StackName=deployed.stack()["StackId"])
    packaged = json.loads(Path("out.template.json").read_text())
    assert running["TemplateBody"]["Resources"] == packaged["Resources"]
    (bucket,) = re.findall(rf"dynaferry-\d+-{deployed.digest}", str(deployed.stack()))
    blocks = db.client("s3").get_public_access_block(Bucket=bucket)
    assert all(blocks["PublicAccessBlockConfiguration"].values())

    def not_before():
        parameters = deployed.stack()["Parameters"]
        return next(
            int(p["ParameterValue"]) for p in parameters if p["ParameterKey"] == "NotBefore"
        )

    (trigger,), first = deployed.triggers(), not_before()
    assert time.time() - 3600 < first < time.time() - 900
    write("t.py", "def f(r):\n    return {**r, 'moved': 'yes'}\n")
    cli("lambda", "deploy", source, new, "--transform", "t.py:f")
    assert [one["UUID"] for one in deployed.triggers()] == [trigger["UUID"]]
    assert not_before() == first
    source.put(item("a"))
    eventually(lambda: new.items() == [item("a", moved="yes")])

    cli("lambda", "remove", source, new).says("Removed")
    assert deployed.parts() == set()
    assert deployed.name in str(db.client("logs").describe_log_groups())
    cli("lambda", "remove", source, new).says("is not deployed")


def test_deploy_reaches_a_target_by_role_endpoint_region_and_arn(cli, db):
    source = Db(db.url, "eu-west-1").create(stream="KEYS_ONLY", name="with.dots_and_bars")
    new = Db(db.url, "us-west-2").create()
    arn, role = new.describe()["TableArn"], "arn:aws:iam::000000000000:role/writer"
    how = ["--from-region", "eu-west-1", "--to-role-arn", role, "--to-endpoint-url", db.url]
    cli("lambda", "deploy", source, arn, *how)
    deployed = Deployed(source, new)
    assert deployed.variables() == {
        "TARGET_TABLE": arn,
        "TARGET_REGION": "us-west-2",
        "TARGET_ROLE_ARN": role,
        "TARGET_ENDPOINT_URL": db.url,
        "SHAPE": "{}",
        "NOT_BEFORE": mock.ANY,
    }
    grants = deployed.grants()
    assert grants["sts:AssumeRole"] == role
    assert grants["dynamodb:GetItem"] == source.describe()["TableArn"]
    assert "dynamodb:BatchWriteItem" not in grants
    source.put(item("a"))
    eventually(lambda: new.items() == [item("a")])
    cli("lambda", "remove", source, arn, *how)
    assert deployed.parts() == set()


def test_a_failed_stack_gives_its_reason_and_deploy_can_run_again(cli, db, proxy, pair):
    source, new, deployed = pair
    far = Db(db.url, "eu-west-1").client("s3")
    far.create_bucket(Bucket="far", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})

    def with_code_in_another_region(call):
        if re.match(rb"Action=(Create|Update)Stack", call.body):
            call.body = re.sub(rb"=dynaferry-\d{12}-\w{12}&", b"=far&", call.body)

    for status, shape in [
        ("ROLLBACK_COMPLETE", []),
        ("UPDATE_ROLLBACK_COMPLETE", ["--set", "x=y"]),
    ]:
        proxy.on("POST", with_code_in_another_region)
        failed = cli("lambda", "deploy", source, new, *shape, status=3)
        failed.says(f"ended in {status}: Function failed:", "endpoint", "run this again")
        proxy.heal()
        cli("lambda", "deploy", source, new, *shape)
        assert deployed.parts() == EVERY_PART
    cli("lambda", "remove", source, new)
    assert deployed.parts() == set()


def test_ctrl_c_does_not_wait_for_the_stack_and_the_next_deploy_does(cli, proxy, pair):
    source, new, deployed = pair
    waits = []

    def still_creating(call):
        if (
            call.body.startswith(b"Action=DescribeStacks")
            and (answer := call.forward()).status == 200
        ):
            waits.append(call)
            return Reply(answer.body.replace(b"CREATE_COMPLETE", b"CREATE_IN_PROGRESS"))

    proxy.on("POST", still_creating)
    first = cli.start("lambda", "deploy", source, new)
    eventually(lambda: waits)
    first.process.send_signal(signal.SIGINT)
    first.wait(130)
    waits.clear()
    second = cli.start("lambda", "deploy", source, new)
    eventually(lambda: len(waits) > 2)
    proxy.heal()
    second.wait().says("now applies")
    assert len(deployed.triggers()) == 1
    cli("lambda", "remove", source, new)


def test_deploy_notices_a_trigger_that_was_disabled_or_deleted(cli, db, pair):
    source, new, deployed = pair
    cli("lambda", "deploy", source, new)
    (trigger,) = deployed.triggers()
    db.client("lambda").update_event_source_mapping(UUID=trigger["UUID"], Enabled=False)
    cli("lambda", "deploy", source, new, status=3).says("is disabled")
    db.client("lambda").delete_event_source_mapping(UUID=trigger["UUID"])
    cli("lambda", "deploy", source, new, status=3).says("was deleted")
    cli("lambda", "remove", source, new)
    assert deployed.parts() == set()


def test_a_queue_with_failures_outlives_the_stack_and_serves_the_next(cli, db, pair):
    source, new, deployed = pair
    cli("lambda", "deploy", source, new)
    deployed.add_failure()
    cli("lambda", "remove", source, new, status=1).says("gave up on 1 batches")
    assert deployed.parts() == {"queue"}
    for shape in ([], ["--set", "x=y"]):
        cli("lambda", "deploy", source, new, *shape)
    (trigger,) = deployed.triggers()
    assert trigger["DestinationConfig"]["OnFailure"]["Destination"].endswith(deployed.name)
    assert dynaferry.remove_lambda(source.name, new.name) == 1
    db.client("sqs").purge_queue(QueueUrl=deployed.queue())
    cli("lambda", "remove", source, new)
    assert deployed.parts() == set()


def test_a_function_that_no_stack_owns_stops_deploy_and_remove(cli, db, pair):
    source, new, deployed = pair
    db.client("lambda").create_function(
        FunctionName=deployed.name,
        Runtime="python3.13",
        Handler="dynaferry.aws_lambda.handler",
        Role="arn:aws:iam::000000000000:role/other",
        Code={"ZipFile": dynaferry.package_lambda("out.zip")[0].read_bytes()},
    )
    for action in ("deploy", "remove"):
        cli("lambda", action, source, new, status=3).says("belongs to no stack")
    assert not deployed.triggers()
    db.client("lambda").delete_function(FunctionName=deployed.name)
    cli("lambda", "remove", source, new)
    assert deployed.parts() == set()


def test_clearing_a_mark_leaves_the_target_as_the_application_wrote_it(target):
    table, mark = target(items=[item(id, v="newer") for id in "abcd"]), "dynaferry-mark:1"
    changes = [
        (item("a", v=1, migrate=mark), item("a", v=1)),
        # Each of these does more than remove a mark.
        (item("b", v=1, migrate=mark), item("b", v=2)),
        (item("c", v=1, migrate=mark), item("c", v=1, migrate="dynaferry-mark:2")),
        (item("d", v=1, migrate="yes"), item("d", v=1)),
    ]
    records = event(*(("MODIFY", {"id": new["id"]}, new) for _, new in changes))
    for record, (old, _) in zip(records["Records"], changes, strict=True):
        record["dynamodb"]["OldImage"] = old
    assert handler(records) == {"batchItemFailures": []}
    table.holds(item("a", v="newer"), item("b", v=2), item("c", v=1), item("d", v=1))


def test_clearing_is_refused_while_the_function_could_not_recognise_it(cli, db):
    source = db.create(items=[item("a", migrate="dynaferry-mark:1")], stream="NEW_IMAGE")
    new = db.create()
    cli("lambda", "deploy", source, new)
    cli("mark", source, "--clear", status=2).says(Deployed(source, new).name, "lambda remove")
    assert source.column("migrate")
    cli("lambda", "remove", source, new)
    cli("mark", source, "--clear")
    source.holds(item("a"))


def test_marking_overwrites_nothing_and_revives_nothing(cli, db, proxy):
    table, gate = (
        db.create(items=[item("changed", v=1), item("deleted")], stream=BOTH),
        proxy.gate("UpdateItem"),
    )
    running = cli.start("mark", table, "--json")
    gate.wait()
    table.put(item("changed", v=2))
    table.call("DeleteItem", Key=item("deleted"))
    gate.open()
    assert running.wait().json["read"] >= 1
    first = table.column("migrate")
    assert (table.column("v"), list(first)) == ({"changed": "2"}, ["changed"])
    cli("mark", table)
    assert table.column("migrate") != first


def test_mark_takes_a_filter_and_refuses_a_name_in_use(cli, db):
    table = db.create(items=[*numbered(300), item("z", migrate={"BOOL": False})], stream=BOTH)
    cli("mark", table, status=2).says("The application uses 'migrate'", "--attribute")
    cli("mark", db.create(), status=2).says("stream")
    few = ["--filter-expression", "n < :n", "--expression-attribute-values", '{":n":{"N":"2"}}']
    cli("mark", table, "--attribute", "moved", *few)
    assert sorted(table.column("moved")) == ["k0", "k1"]
    assert cli("mark", table, "--clear", "--json").json["read"] == 0
    assert table.column("migrate") == {"z": False}


@pytest.mark.parametrize("expression", ["(n = :n OR n > :n)", "(n = :n) OR (n > :n)"])
def test_clearing_marks_doubles_no_parentheses(db, proxy, expression):
    table = db.create(items=numbered(3, migrate="dynaferry-mark:1"))
    read = dynaferry.Read(
        filter_expression=expression, expression_attribute_values='{":n":{"N":"1"}}', segments=1
    )
    dynaferry.mark(table.name, clear=True, read=read)
    assert list(table.column("migrate")) == ["k0"]
    assert not any(b"((n = :n OR n > :n))" in call.body for call in proxy.calls)


def test_mark_resumes_with_the_same_value(cli, db, proxy):
    table = db.create(items=numbered(60), stream=BOTH)
    gate = proxy.gate("UpdateItem", lambda call: call.json["Key"] == item("k7"))
    running = cli.start("mark", table)
    gate.wait()
    eventually(lambda: job_status().get("read"))
    running.kill()
    proxy.heal()
    assert cli("mark", table, "--resume", "--json").json["written"] == 60
    assert list(table.column("migrate").values()) == [table.column("migrate")["k0"]] * 60
