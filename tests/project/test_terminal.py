"""What the command prints on a terminal of 80 columns."""

import re

import pytest

from dynaferry.cli.help_texts import COMMANDS
from support.command import on_terminal, rows_csv, write


def flags(text):
    return set(re.findall(r"--[\w-]+", text))


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_fits(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    short, full = (cli(*command.split(), flag).out for flag in ("--help", "--help-all"))
    assert max(map(len, (short + full).splitlines())) <= 80
    assert len(short.splitlines()) <= 45, "list fewer `common_options` in help_texts.py"
    if short != full:
        options, examples = short.split("examples:")
        *examples, last_line = examples.splitlines()
        assert f"`dynaferry {command} --help-all`" in last_line
        assert flags(" ".join(examples)) <= flags(options) < flags(full)


def test_a_mistyped_option_is_matched_to_one_that_only_the_full_help_lists(cli):
    assert "--no-formula-guard" not in cli("copy", "-h").out
    refused = cli("copy", "a.csv", "b.csv", "--no-formula-gard", status=2)
    refused.says("the nearest option is --no-formula-guard", "`dynaferry copy --help-all`")


def test_a_message_breaks_between_words_and_a_log_keeps_it_on_one_line(cli, db):
    arguments = "copy", rows_csv(1), db.create("missing:S")
    (logged,) = cli(*arguments, status=2).err.splitlines()
    shown = on_terminal(*arguments, status=2).splitlines()
    assert len(shown) > 1
    assert max(map(len, shown)) <= 80
    assert " ".join(shown) == logged


def test_a_local_endpoint_gets_no_sentence_on_pacing(cli, db):
    assert cli("copy", rows_csv(1), db.create()).err.startswith("Read 1 record in")


def test_a_stdout_that_is_not_utf_8_gets_escapes(cli):
    write("in.jsonl", '{"id": "a", "名😀": 1}')
    shown = cli("inspect", "in.jsonl", "--json", env={"PYTHONIOENCODING": "ascii"})
    assert shown.out.isascii()
    assert "名😀" in str(shown.json)
