"""Runs the commands and the Python in the manual against an emulator, page by page.

With DYNAFERRY_WRITE_OUTPUTS=1, the outputs that the pages show are replaced by the real ones.
"""

import io
import json
import os
import re
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from urllib.request import urlopen

import pytest

from support import manual, schedulers, servers
from support.command import PROGRAM, eventually, job_status, write
from support.db import Db, item
from support.exports import ExportService
from support.proxy import Proxy
from support.sql import execute

WRITE_OUTPUTS = bool(os.environ.get("DYNAFERRY_WRITE_OUTPUTS"))
PEOPLE = [("ana", 34, "Lyon"), ("ben", 51, "Quito"), ("chi", 47, "Lyon"), ("dev", 29, "Pune")]
RUNNABLE = [p for p in manual.PAGES if {"sh", "python"} & {b.language for b in manual.blocks(p)}]


def name_of(page):
    return str(page.relative_to(servers.ROOT))


@pytest.fixture(scope="module")
def emulator():
    """The pages use fixed names, so they have an emulator that no other test shares."""
    with servers.ministack() as url:
        yield url


@pytest.fixture
def world(emulator, monkeypatch):
    """Set up the files, tables, bucket and second account that the pages take for granted."""
    urlopen(f"{emulator}/_ministack/reset", data=b"").close()
    write("credentials", "[staging]\naws_access_key_id = 222222222222\naws_secret_access_key = x\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    db, proxy = Db(emulator), Proxy(emulator)
    people = db.create(name="people", items=[item(id, age=n, city=c) for id, n, c in PEOPLE])
    profile = {"M": {"ssn": {"S": "1"}}}
    db.create(name="prod-users", items=[item("ana", email="ana@example.com", profile=profile)])
    db.create(name="prod-orders", items=[item("o1", email="ana@example.com", total=20)])
    write("users.csv", "id,age,city\n" + "".join(f"{id},{n},{c}\n" for id, n, c in PEOPLE))
    write("table.json", json.dumps(people.call("DescribeTable")))
    write("scan.json", json.dumps(people.call("Scan")))
    write("answer.json", '{"data": [{"id": "eve"}], "next": null}')
    removal = {"eventName": "REMOVE", "dynamodb": {"Keys": item("ana"), "SequenceNumber": "1"}}
    s3 = db.client("s3")
    s3.create_bucket(Bucket="backups")
    s3.create_bucket(Bucket="ops")
    for key, body in {
        "firehose/2024/05/1": json.dumps(removal),
        "dms/parts/LOAD00000001.csv": "a,open\nb,open\n",
        "dms/parts/20250131-235900001.csv": "D,a,open\n",
    }.items():
        s3.put_object(Bucket="backups", Key=key, Body=body)
    ExportService(proxy, db)
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    yield
    proxy.close()


def run_command(cli, arguments, status):
    """Return what the command printed. A `sync` that follows a stream is left running."""
    if arguments[0] != "sync" or {"--cutover", "--audit", "--rollback"} & {*arguments}:
        result = cli(*arguments, status=status)
        return result.err + result.out
    # The default would make each cut-over wait 30 seconds for late changes.
    running = cli.start(*arguments, *(() if WRITE_OUTPUTS else ("--settle", "1")))

    def is_ready():
        now = job_status()
        if state := [word for word in arguments if word.startswith("--state=")]:
            now = next(iter(cli("jobs", "--json", *state).json["jobs"]), {})
        return (
            now.get("verified") if "--reversible" in arguments else now.get("phase") == "Following"
        )

    eventually(lambda: is_ready() or running.process.poll() is not None)
    assert running.process.poll() is None, running.err
    return running.err


def run_python(text):
    with redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(write("example.py", text), run_name="__main__")
    return printed.getvalue()


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_what_a_page_shows_works(cli, world, request, page):
    database = ""
    if "$DATABASE_URL" in page.read_text():
        database = request.getfixturevalue("postgresql_url")
        execute(
            database,
            "CREATE TABLE IF NOT EXISTS orders AS SELECT id, id * 9.99 AS total, "
            "CASE id WHEN 3 THEN now() END AS deleted_at FROM generate_series(1, 5) AS id",
        )
    printed = []
    for block in manual.blocks(page):
        output = ""
        if block.file:
            write(block.file, block.text)
        elif block.language == "python":
            output = run_python(block.text)
        elif block.language == "sh":
            for words in block.commands():
                arguments = [word.replace("$DATABASE_URL", database) for word in words]
                output += run_command(cli, arguments, block.status)
        elif page.name == "schedule.md" and block.language != "json":
            output = run_command(cli, schedulers.arguments_in(block), 0)
        else:
            continue
        output = output.replace(os.environ["DYNAFERRY_STATE_DIR"], "~/.local/state/dynaferry")
        printed.append((block, output.replace(str(Path.cwd()), "~/work")))
    if WRITE_OUTPUTS:
        manual.write_outputs(page, printed)


def test_the_command_reference_is_current(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    script = runpy.run_path(servers.ROOT / "scripts" / "write_reference.py")
    # argparse wraps and spells its help a little differently from one Python to the next.
    options = [
        set(re.findall(r"--[\w-]+|## .*", text))
        for text in (script["PAGE"].read_text(), script["page"]())
    ]
    assert options[0] == options[1], "run `make docs`"
    assert sys.version_info[:2] != (3, 11) or script["PAGE"].read_text() == script["page"](), (
        "run `make docs`"
    )


@pytest.mark.parametrize("page", manual.PAGES, ids=name_of)
def test_links_lead_somewhere_and_json_parses(page):
    assert page.read_text().startswith("# ")
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.is_file()
        assert not anchor or anchor in manual.anchors(linked)
    blocks = manual.blocks(page)
    assert all(json.loads(block.text) for block in blocks if block.language == "json")
    # An indented example would not be run.
    assert not re.search(r"(?m)^ +```(sh|python)", page.read_text())


def test_the_readme_links_to_every_guide_and_reference_page():
    readme = (servers.ROOT / "README.md").read_text()
    pages = {name_of(page) for page in servers.ROOT.glob("docs/*/*.md")}
    assert pages - set(re.findall(r"\]\((.*?)\)", readme)) == set()


def test_help_imports_nothing_heavy():
    imported = subprocess.run(
        [PROGRAM, "copy", "--help"],
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
    )
    assert "examples:" in imported.stdout
    assert not re.search("botocore|msgspec|asyncio|rich", imported.stderr)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ver", "verify"),
        ("copy --rena", "--rename"),
        ("copy --mode me", "merge"),
        ("copy us", "users.csv"),
    ],
)
def test_bash_completes(typed, offered):
    Path("users.csv").touch()
    script = (
        f'eval "$({PROGRAM} --completion bash)"; '
        f"COMP_WORDS=(dynaferry {typed}); COMP_CWORD={len(typed.split())}; "
    )
    completed = subprocess.run(
        ["bash", "-c", script + '_shtab_dynaferry; echo "${COMPREPLY[@]}"'],
        capture_output=True,
        text=True,
    )
    assert completed.stdout.split() == [offered]
