"""A database password is never shown or stored, wherever it is given."""

import traceback
from pathlib import Path

import pytest

import dynaferry
from dynaferry import DynaferryError, Read, Reporter
from dynaferry.base.redaction import without_password

SECRET = "hunter2"
# Nothing listens there.
SERVER = "127.0.0.1:9"
URL = f"postgresql://app:{SECRET}@{SERVER}/shop"
FORMS = [
    URL,
    f"mysql://app:a b'\\{SECRET}@{SERVER}/shop",
    f"postgresql://app:{SECRET}{'x' * 80}@{SERVER}/shop",
    f"postgresql://app:{SECRET}-pwd=x@{SERVER}/shop",
    f"postgresql://app@{SERVER}/shop?password=ab&{SECRET}",
    f"postgresql://app@{SERVER}/shop?password=ab&{SECRET}=c&sslmode=disable",
    f"jdbc:postgresql://{SERVER}/shop?user=app&password={SECRET}",
    f"host=127.0.0.1 port=9 password={SECRET} dbname=shop",
    f"host=/no/such/folder password = 'a \\' {SECRET}'",
    f"Server=127.0.0.1;Pwd={SECRET};",
    f"app:{SECRET}@{SERVER}/shop",
]


class Notes(Reporter):
    def __init__(self):
        self.said = []

    def note(self, message):
        self.said.append(message)


@pytest.mark.parametrize("end", FORMS)
def test_no_library_call_shows_it(db, end):
    table, notes = str(db.create()), Notes()
    calls = [
        lambda: dynaferry.copy(end, table, read=Read(table="t"), reporter=notes),
        lambda: dynaferry.verify(table, end, reporter=notes),
        lambda: dynaferry.sync(table, end, reporter=notes),
        lambda: dynaferry.export(table, end, reporter=notes),
        lambda: dynaferry.import_from_s3(end, end, reporter=notes),
        lambda: dynaferry.mark(end, reporter=notes),
        lambda: dynaferry.run(end, reporter=notes),
        lambda: dynaferry.forget_job(end),
        lambda: dynaferry.list_exports(end),
        lambda: dynaferry.deploy_lambda(end, table, reporter=notes),
    ]
    for call in calls:
        with pytest.raises(DynaferryError) as raised:
            call()
        assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert SECRET not in str(notes.said)


def test_a_connection_string_does_not_become_the_name_of_a_file():
    with pytest.raises(DynaferryError, match="connection string"):
        dynaferry.copy([{"id": "a"}], f"password={SECRET} dbname=shop.csv")
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["verify", "a.csv", URL, "--to-table=things"],
        [URL, "ddb://things"],
        [FORMS[1], "ddb://things"],
        ["copy", "a.csv", "ddb://things", f"--limit={URL}"],
        ["run", URL],
    ],
)
def test_the_command_does_not_show_it_even_in_a_traceback(cli, arguments):
    Path("a.csv").write_text("id\na\n")
    running = cli.start(*arguments, env={"DYNAFERRY_DEBUG": "1"})
    assert running.process.wait(100) == 2
    assert "app:***@" in running.err
    assert SECRET not in running.err


@pytest.mark.parametrize(
    ("end", "shown"),
    [
        ("postgresql://u:p@ss@h:1/d", "postgresql://u:***@h:1/d"),
        (
            "postgresql://h/d?password=a&sslmode=require",
            "postgresql://h/d?password=***&sslmode=require",
        ),
        ("postgresql://u:p@h/d?sslpassword=a&", "postgresql://u:***@h/d?sslpassword=***&"),
        (
            "mysql://u@h/d?password=a&ssl_ca=c&charset=x",
            "mysql://u@h/d?password=***&ssl_ca=c&charset=x",
        ),
        ("postgresql://h:1/d?user=a@b", "postgresql://h:***@b"),
        ("s3://bucket/password=a/b.csv", "s3://bucket/password=a/b.csv"),
        ("data/password=a/b.csv", "data/password=a/b.csv"),
        ("arn:aws:iam::1:role/a@b", "arn:aws:iam::1:role/a@b"),
    ],
)
def test_the_text_that_job_ids_are_made_from_stays_the_same(end, shown):
    assert without_password(end) == shown
