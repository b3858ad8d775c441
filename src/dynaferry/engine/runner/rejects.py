"""Where a job's bad records go."""

from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from dynaferry.aws.storage.local import LocalStore
from dynaferry.base.errors import DynaferryError
from dynaferry.formats.rejects import is_rejects_path
from dynaferry.spec.addresses import (
    Address,
)
from dynaferry.spec.job import JobSpec
from dynaferry.state.locks import only_writer_of
from dynaferry.state.records import JobRecord


def rejects_target(spec: JobSpec, name: str, record: JobRecord | None = None) -> Path | str:
    """Return the file of `--rejects`, or else the `name` to make one from. Change nothing.

    If that file is there and is not to be replaced, the rejects go to a new one beside it.
    """
    given = spec.job.rejects
    if given is None:
        return name
    path, source = Path(given).absolute(), source_path(spec)
    # A rejects file is loaded with its job's options, which name that very file.
    loads_rejects = source is not None and is_rejects_path(source)
    others = {
        "the source": None if loads_rejects else source,
        "the target": spec.target if spec.target_address.is_path else None,
        "the --diff file": spec.check.diff,
    }
    for role, other in others.items():
        if other and _is_same_file(path, Path(other)):
            raise DynaferryError(f"--rejects {given} is {role} itself. Choose another name.")
    if source and not loads_rejects and would_be_read(path, source):
        raise DynaferryError(
            f"--rejects {given} would be read as part of {source}. Choose a file outside it, or a "
            "name that ends in .rejects.jsonl."
        )
    ours = record is not None and str(path) in (record.rejects_file, record.earlier_rejects_file)
    if path.exists() and not (spec.format.overwrite or ours or loads_rejects):
        raise DynaferryError(
            f"{given} exists. Give --overwrite to replace it, or another --rejects."
        )
    LocalStore().check_writable(str(path))
    return path


@contextmanager
def claimed_rejects(spec: JobSpec, name: str, record: JobRecord) -> Iterator[Path | str]:
    """Lock the `rejects_target` against other jobs, and remove a file that --overwrite replaces."""
    target = rejects_target(spec, name, record)
    if isinstance(target, str):
        yield target
        return
    with only_writer_of(LocalStore().absolute(str(target))):
        source = source_path(spec)
        is_source = source is not None and _is_same_file(target, Path(source))
        # On a resume, --overwrite is about what was there when the job began.
        if spec.format.overwrite and not is_source and record.rejects_file != str(target):
            target.unlink(missing_ok=True)
        yield target


def source_path(spec: JobSpec) -> str | None:
    """Return the source's path if it is on this machine, also for the `in:` of an Embulk job."""
    source = Address.parse(getattr(spec.source, "path", spec.source))
    return source.given if source.kind in ("local", "pipe") else None


def _is_same_file(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return path.resolve() == other.resolve()


def would_be_read(path: Path, source: str) -> bool:
    if path.name.endswith(".rejects.jsonl"):
        return False
    path, pattern = path.resolve(), Path(source).resolve()
    if pattern in path.parents:
        return True
    if "**" in source:
        return fnmatch(str(path), str(pattern).replace("**/", "*"))
    return path.match(str(pattern))
