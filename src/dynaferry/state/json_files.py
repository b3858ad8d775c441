"""The small JSON files of the state, each of which has a version."""

import json
import os
from pathlib import Path
from typing import Any

from dynaferry.base.durable_files import retry_while_busy, whole_file
from dynaferry.base.errors import DynaferryError

_JSON_VERSION = 1


def write_json(path: Path, content: dict[str, Any], durable: bool = False) -> None:
    partial = path.with_suffix(f".{os.getpid()}")
    with whole_file(path, partial, durable=durable) as file:
        file.write(json.dumps({"version": _JSON_VERSION, **content}).encode())


def read_json(path: Path) -> dict[str, Any]:
    """Return the file's content, which is empty if the file is missing or damaged."""
    try:
        content: dict[str, Any] = json.loads(retry_while_busy(path.read_bytes))
    except (FileNotFoundError, ValueError):
        return {}
    refuse_newer(content.pop("version"), _JSON_VERSION, path)
    return content


def refuse_newer(version: int, newest: int, path: Path | str) -> None:
    if version > newest:
        raise DynaferryError(
            f"{path} was written by a newer dynaferry. Upgrade to continue that job."
        )
