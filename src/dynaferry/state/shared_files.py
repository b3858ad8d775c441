"""Reading and writing the JSON files that jobs share, wherever the state is."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dynaferry.base.durable_files import retry_while_busy
from dynaferry.state.json_files import read_json, write_json
from dynaferry.state.local_store import current_store

Content = dict[str, Any]


def read_shared(name: str, *, fresh: bool = True) -> Content:
    """Return the file's content, which is empty if the file is missing."""
    return read_json(current_store().fetch(name, fresh=fresh))


def write_shared(name: str, content: Content) -> None:
    current_store().change(name, partial(write_json, content=content, durable=True))


def update_shared(name: str, update: Callable[[Content], Content], lock: str) -> Content:
    """Replace the content by what `update` makes of it, with no other update in between."""

    def edit(path: Path) -> Content:
        content = read_json(path)
        if (updated := update(content)) != content:
            if updated:
                write_json(path, updated, durable=True)
            else:
                _remove(path)
        return updated

    return current_store().change(name, edit, lock=lock)


def remove_shared(name: str) -> None:
    current_store().change(name, _remove)


def _remove(path: Path) -> None:
    retry_while_busy(partial(path.unlink, missing_ok=True))


def shared_names(folder: str) -> list[str]:
    """Return the names of the folder's files, without the folder and the ending."""
    names = current_store().names(f"{folder}/")
    return [Path(name).stem for name in names if name.endswith(".json")]
