"""The digest of the key with which each table was last masked."""

from dynaferry.spec.identity import digest_of
from dynaferry.state.shared_files import (
    read_shared,
    write_shared,
)


def last_mask_key(table_id: str) -> str | None:
    return read_shared(_name(table_id)).get("key")


def note_mask_key(table_id: str, digest: str) -> None:
    write_shared(_name(table_id), {"key": digest})


def _name(table_id: str) -> str:
    return f"masks/{digest_of(table_id)}.json"
