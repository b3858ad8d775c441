import pytest

from support.iceberg import Lake


@pytest.fixture
def lake(request, monkeypatch):
    """A SQL catalog, or the kind that the test is parametrised with."""
    kind = getattr(request, "param", "sql")
    return Lake(kind, monkeypatch, None if kind == "sql" else request.getfixturevalue("db"))
