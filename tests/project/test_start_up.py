"""What a job loads before it starts, and that its short ways find what the long ones do."""

import gzip
import json
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import botocore.session
import pytest
from botocore.exceptions import UnknownServiceError

from dynaferry.aws.credentials import botocore_session
from dynaferry.aws.models import ModelLoader
from dynaferry.aws.session import Session
from dynaferry.base.options import Connection
from dynaferry.cli.help_texts import COMMANDS
from dynaferry.cli.parser import build_parser
from support.botocore_caches import read_model
from support.command import rows_csv

UNUSED_PACKAGES = "boto3 liquid numpy pandas pyarrow rich shtab yaml"
UNUSED_MODULES = """
    api.reading aws.storage.s3 commands.copy.increments commands.embulk commands.export_import
    commands.inspect commands.lambda_sync commands.multi_table commands.sync commands.undo
    commands.verify connectors.continuous connectors.exports connectors.sql engine.checks.inference
    engine.runner.dry_run formats.arrow formats.json.records formats.writing
"""


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize(
    "load",
    ["from dynaferry.cli.main import main; main()", "dynaferry.copy(*sys.argv[2:])"],
    ids=["command", "library"],
)
def test_a_plain_load_imports_nothing_of_other_jobs(db, load):
    script = f"import atexit, sys, dynaferry; atexit.register(lambda: print(*sys.modules)); {load}"
    imported = set(python(script, "copy", rows_csv(1), db.create()).split())
    assert "dynaferry.connectors.dynamodb.sink" in imported
    unused = {*UNUSED_PACKAGES.split(), *(f"dynaferry.{name}" for name in UNUSED_MODULES.split())}
    assert imported & unused == set()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_the_same_options_when_it_is_built_alone(name, capsys):
    helps = []
    for only in (None, name.split()[0]):
        with pytest.raises(SystemExit):
            build_parser(only=only).parse_args([*name.split(), "--help-all"])
        helps.append(capsys.readouterr().out)
    assert helps[0] == helps[1] != ""


def test_models_and_endpoints_are_botocores():
    # botocore adds to the endpoint data as it uses it.
    read_model.cache_clear()
    ours, theirs = ModelLoader(None), botocore.session.Session().get_component("data_loader")
    for service in ("dynamodb", "dynamodbstreams", "s3", "sts"):
        for kind in ("service-2", "endpoint-rule-set-1"):
            assert ours.load_service_model(service, kind) == theirs.load_service_model(
                service, kind
            )
    assert ours.load_data_with_path("endpoints") == theirs.load_data_with_path("endpoints")
    with pytest.raises(UnknownServiceError):
        ours.load_service_model("dynamodbstreams", "waiters-2")


@pytest.mark.parametrize(("ending", "pack"), [("json", bytes), ("json.gz", gzip.compress)])
def test_a_model_under_aws_data_path_wins(monkeypatch, ending, pack):
    model = deepcopy(ModelLoader(None).load_service_model("sts", "service-2"))
    model["metadata"]["serviceFullName"] = "Mine"
    folder = Path("models/sts/2099-01-01")
    folder.mkdir(parents=True)
    (folder / f"service-2.{ending}").write_bytes(pack(json.dumps(model).encode()))
    monkeypatch.setenv("AWS_DATA_PATH", "models")
    client = Session(Connection()).client("sts")
    assert client.meta.service_model.metadata["serviceFullName"] == "Mine"


def test_a_session_has_botocores_handlers_and_none_of_another_session():
    def answers(session):
        event = "choose-signer.sts.AssumeRoleWithWebIdentity"
        found = session.emit(event, signing_name="sts", signature_version="v4", context={})
        return [answer for _, answer in found]

    changed = botocore_session(None)
    changed.register("choose-signer.sts", lambda **_: "mine")
    assert "mine" in answers(changed)
    assert answers(botocore_session(None)) == answers(botocore.session.Session())
    assert botocore.UNSIGNED in answers(botocore_session(None))
