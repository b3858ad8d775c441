"""Windows refuses to replace a file that is open, and to open one that is being replaced."""

from pathlib import Path

import pytest

import dynaferry
from dynaferry.state.json_files import read_json, write_json
from support.command import rows_csv


def refuse(monkeypatch, method, when):
    real, refused = getattr(Path, method), []

    def busy(path, *arguments):
        if when(Path(*arguments or [path]).name, refused):
            refused.append(path)
            raise PermissionError(13, "Access is denied", str(path))
        return real(path, *arguments)

    monkeypatch.setattr(Path, method, busy)
    return refused


@pytest.mark.parametrize(
    ("method", "file"),
    [("replace", "status.json"), ("read_bytes", "status.json"), ("read_bytes", "orders.json")],
)
def test_a_job_outlasts_a_busy_file(db, monkeypatch, method, file):
    refused = refuse(monkeypatch, method, lambda name, refused: name == file and len(refused) < 3)
    assert dynaferry.copy(rows_csv(2), str(db.create())).written == 2
    assert len(refused) == 3


def test_a_lasting_refusal_is_raised_and_leaves_the_file_as_it_was(monkeypatch):
    path = Path("orders.json")
    write_json(path, {"paused": False})
    refuse(monkeypatch, "replace", lambda name, refused: True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(PermissionError):
        write_json(path, {"paused": True})
    assert (read_json(path), list(Path().iterdir())) == ({"paused": False}, [path])
