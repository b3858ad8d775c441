"""Where a job's bad records go."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import cache
from pathlib import Path, PurePath, PurePosixPath

from dynaferry.base.errors import DynaferryError
from dynaferry.engine.runner.context import JobContext
from dynaferry.formats.rejects import is_rejects_path
from dynaferry.spec.addresses import Address
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import JobState, recorded_jobs
from dynaferry.state.local_store import current_store
from dynaferry.state.locks import only_writer_of
from dynaferry.state.records import JobRecord
from dynaferry.state.rejects_file import RejectsTarget, remove_file_from_before_restart
from dynaferry.state.rejects_places import LocalPlace, Place, S3Place


def rejects_target(job: JobContext, name: str, record: JobRecord | None = None) -> RejectsTarget:
    """Check and return the file of `--rejects`, or else one that is called after `name`.

    Nothing is changed. S3 is reached as it is for `--state`.
    """

    @cache
    def place_of(path: str) -> Place:
        return S3Place(job.runtime.session(job.spec.connection)) if _is_url(path) else LocalPlace()

    if job.spec.job.rejects is None:
        return RejectsTarget(path=_default_path(name), is_given=False, place_of=place_of)
    given = os.fspath(job.spec.job.rejects)
    path = given if _is_url(given) else str(Path(given).absolute())
    _check(job, given, path, record)
    return RejectsTarget(path=path, is_given=True, place_of=place_of)


@contextmanager
def claimed_rejects(job: JobContext, name: str, state: JobState) -> Iterator[RejectsTarget]:
    """Lock the `rejects_target` against other jobs, and remove a file that the job replaces."""
    spec, target = job.spec, rejects_target(job, name, state.record)
    if not target.is_given:
        yield target
        return
    path = target.path
    with only_writer_of(job.runtime.store(path, spec.connection).absolute(path)):
        remove_file_from_before_restart(state, target)
        source = source_path(spec)
        is_source = source is not None and is_same_file(path, source)
        # On a resume, --overwrite is about what was there when the job began.
        if spec.format.overwrite and not is_source and state.record.rejects_file != path:
            target.place_of(path).remove(path)
        yield target


def _default_path(name: str) -> str:
    stem = re.sub(r"[^\w.-]+", "_", name).strip("._-")[:100] or "dynaferry"
    file, store = f"{stem}.rejects.jsonl", current_store()
    return f"{store.location}/rejects/{file}" if store.portable else str(Path(file).absolute())


def _check(job: JobContext, given: str, path: str, record: JobRecord | None) -> None:
    spec, source = job.spec, source_path(job.spec)
    # A rejects file is loaded with its job's options, which name that very file.
    loads_rejects = source is not None and is_rejects_path(
        source, job.runtime.store(source, spec.source_connection)
    )
    others = {
        "the source": None if loads_rejects else source,
        "the target": spec.target if spec.target_address.is_path else None,
        "the --diff file": spec.check.diff,
    }
    for role, other in others.items():
        if other and is_same_file(path, other):
            raise DynaferryError(f"--rejects {given} is {role} itself. Choose another name.")
    if source and not loads_rejects and would_be_read(path, source):
        raise DynaferryError(
            f"--rejects {given} would be read as part of {source}. Choose a file outside it, or a "
            "name that ends in .rejects.jsonl."
        )
    store = job.runtime.store(path, spec.connection)
    if store.find(path) and not (spec.format.overwrite or loads_rejects):
        # A dry run does not know which job it stands for.
        records = [one for _, one in recorded_jobs()] if spec.job.dry_run else [record]
        if not any(one and path in (one.rejects_file, one.earlier_rejects_file) for one in records):
            raise DynaferryError(
                f"{given} exists. Give --overwrite to replace it, or another --rejects."
            )
    store.check_writable(path)


def source_path(spec: JobSpec) -> str | None:
    """Return the source's path or S3 URL, also for the `in:` of an Embulk job."""
    source = Address.parse(getattr(spec.source, "path", spec.source))
    return source.given if source.is_path else None


def is_same_file(first: str, second: str) -> bool:
    if not (_is_url(first) or _is_url(second)) and Path(first).exists() and Path(second).exists():
        return Path(first).samefile(second)
    return _resolved(first) == _resolved(second)


def would_be_read(file: str, source: str) -> bool:
    path, pattern = _resolved(file), _resolved(source)
    if path.name.endswith(".rejects.jsonl"):
        return False
    if pattern in path.parents:
        return True
    if "**" in source:
        return fnmatch(str(path), str(pattern).replace("**/", "*"))
    return path.match(str(pattern))


def _is_url(path: str) -> bool:
    return Address.parse(path).kind == "s3"


def _resolved(path: str) -> PurePath:
    """Return a form in which to compare paths. A URL gets the root `//`, which no file has."""
    return PurePosixPath(path.removeprefix("s3:")) if _is_url(path) else Path(path).resolve()
