"""What a copy is known by: its deciding options, and its target's name."""

import re
import time
from pathlib import Path

from dynaferry.base.errors import DynaferryError
from dynaferry.spec.addresses import (
    Address,
)
from dynaferry.spec.identity import digest_of, shape_identity
from dynaferry.spec.job import JobSpec
from dynaferry.state.jobs import recorded_jobs

# Only some of strftime's directives count, so that a name such as a%20b.csv or %C3%A9.csv stays as
# it is.
_DIRECTIVE = re.compile("%[YymdHMSjFGVUWuwbsz%]")


def deciding_options(spec: JobSpec) -> list[object]:
    """List the options that are part of the job's id, in the order that stored jobs have."""
    write, format, read = spec.write, spec.format, spec.read
    reading: list[object] = [
        format.from_format,
        format.encoding,
        format.delimiter,
        format.skip_rows,
        format.sheet,
    ]
    # These count only if they are given, so that a job without them keeps its id.
    later = {name: getattr(format, name) for name in ("quote", "escape", "null", "array")}
    later |= {
        "columns": list(format.columns) or None,
        "at": read.at,
        "incremental": list(read.incremental) or None,
    }
    reading += [[name, value] for name, value in later.items() if value is not None]
    return [
        shape_identity(spec.shape)[0],
        write.mode,
        write.newer_by,
        write.update_expression,
        write.at_least_once,
        [*reading, read.table, read.via_export],
    ]


def check_keep(spec: JobSpec) -> None:
    if spec.format.keep and any(found != "%%" for found in _DIRECTIVE.findall(spec.target)):
        raise DynaferryError(
            "--keep looks for older backups in the target's own folder, and a date in its name "
            "makes a new one each time. Leave the date out: each backup records its time."
        )


def dated(target: Address, when: float) -> str:
    """Return the target with its `strftime` pattern filled in."""
    local = time.localtime(when)
    if target.holds_position:
        return str(target.given)
    if target.is_table:
        return time.strftime(target.given, local)
    return _DIRECTIVE.sub(lambda found: time.strftime(found[0], local), target.given)


def target_name(spec: JobSpec) -> tuple[str, str | None]:
    """Return the target's name, and a digest of the command if that name is from a pattern.

    An unfinished job keeps the name that it began with.
    """
    check_keep(spec)
    if "%" not in spec.target or spec.target_address.holds_position:
        return spec.target, None
    if spec.source_address.kind != "object":
        source: str | None = str(spec.source_address)
    else:
        source = getattr(spec.source, "identity", None)
    connection = spec.target_connection
    reach = [connection.region, connection.profile, connection.endpoint_url]
    options = deciding_options(spec)
    pattern = digest_of(source, str(Path.cwd()), spec.read.query, spec.target, options, reach)
    for _, record in () if spec.job.restart else recorded_jobs():
        if record.pattern == pattern and record.target:
            return record.target, pattern
    return dated(spec.target_address, time.time()), pattern
