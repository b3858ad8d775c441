"""The file of Embulk's `-c` option, which holds the position that one run leaves for the next."""

import os
from pathlib import Path
from typing import Any

import yaml

from dynaferry.aws.storage.local import LocalStore
from dynaferry.base.errors import DynaferryError
from dynaferry.commands.embulk.filtered import FilteredInput
from dynaferry.commands.embulk.inputs import Input
from dynaferry.commands.embulk.sql_input import SqlOptions
from dynaferry.formats.rejects import is_rejects_path
from dynaferry.spec.addresses import Address
from dynaferry.spec.identity import digest_of


class ConfigDiff:
    """A `DiffFile` whose `in:` has `last_record` or `last_path`, as `name` says."""

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self.location = str(path.resolve())
        self.values = self._read(path) if path.exists() else None
        LocalStore().check_writable(self.location)

    def write(self, values: list[int | str]) -> None:
        value = values if self.name == "last_record" else values[0]
        text = yaml.safe_dump({"in": {self.name: value}, "out": {}}, default_flow_style=None)
        with LocalStore().create(self.location, digest_of(self.location)) as file:
            file.write(text.encode())

    def _read(self, path: Path) -> list[str] | None:
        try:
            document = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
        except yaml.YAMLError:
            document = "not YAML"
        value = None
        if isinstance(document, dict) and isinstance(document.get("in"), dict):
            value = document["in"].pop(self.name, None)
        values = value if self.name == "last_record" else [value]
        only_that = isinstance(document, dict) and not any(document.values())
        if only_that and value in (None, "", "null", "~", []):
            return None
        if only_that and isinstance(values, list) and all(isinstance(one, str) for one in values):
            return values
        raise DynaferryError(
            f"{path} is not this job's diff file, which holds only `in: {{{self.name}: ...}}`. "
            "Move any other option into the job file, or name another file with -c."
        )


def diff_file_for(path: str | os.PathLike[str] | None, own: Any, source: Any) -> ConfigDiff | None:
    """Return the diff file that `-c` names, if it applies.

    `own` is the source that the job reads, and `source` is what was given in place of its `in:`.
    """
    if path is None or (isinstance(source, str | Path) and _names_rejects(str(source))):
        return None
    if source is not None:
        raise DynaferryError("-c is about the job's `in:`, which SOURCE replaces. Leave one out.")
    own = own.inner if isinstance(own, FilteredInput) else own
    assert isinstance(own, Input)
    is_sql = isinstance(own.options, SqlOptions)
    return ConfigDiff(Path(path), "last_record" if is_sql else "last_path")


def _names_rejects(source: str) -> bool:
    # S3 cannot be reached before the job starts, so an object is judged by its name.
    if Address.parse(source).kind == "s3":
        return source.endswith(".rejects.jsonl")
    return is_rejects_path(source)
