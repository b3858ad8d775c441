"""The digest of the key with which this machine last masked each table."""

from pathlib import Path

from dynaferry.spec.identity import digest_of
from dynaferry.state.folder import read_json, state_folder, write_json


def last_mask_key(table_id: str) -> str | None:
    return read_json(_path(table_id)).get("key")


def note_mask_key(table_id: str, digest: str) -> None:
    write_json(_path(table_id), {"key": digest}, durable=True)


def _path(table_id: str) -> Path:
    return state_folder("masks") / f"{digest_of(table_id)}.json"
