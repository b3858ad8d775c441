"""What makes two runs the same copy. Stored jobs are found by these digests, so they stay."""

from dataclasses import replace

from dynaferry.base.options import non_defaults
from dynaferry.connectors.source import Source
from dynaferry.engine.runner.copy_names import deciding_options
from dynaferry.engine.runner.repeats import with_signatures
from dynaferry.engine.runner.sources import content_of
from dynaferry.engine.targets.contract import Target
from dynaferry.spec.identity import JobIdentity, digest_of, portable_shape, shape_identity
from dynaferry.spec.job import JobSpec
from dynaferry.spec.paths import path_of
from dynaferry.state.local_store import current_store


async def identity_of_copy(
    spec: JobSpec,
    source: Source,
    target: Target,
    *,
    repeatable: bool,
    edits: bool,
    incremental: bool,
) -> JobIdentity:
    info, place = source.info, target.identity
    options = _file_options(spec, place.format) if place.format else deciding_options(spec)
    is_shared = place.location is not None
    title = f"copy {info.name} {target}"
    identity = JobIdentity(
        id=digest_of("copy", info.identity.records, place.id, options),
        title=f"{spec.command} {target}" if spec.edits else title,
        ends=digest_of("copy", info.identity.location, place.location) if is_shared else None,
        fingerprint=[info.identity.fingerprint, shape_identity(spec.shape)[1]],
        source_path=path_of(info.identity.location) if is_shared and not info.of_rejects else None,
        destination=digest_of(place.location),
        loads_rejects=info.of_rejects,
        pin=info.identity.pin,
        unresumable=info.identity.unresumable or place.unresumable,
        repeats_updates=not repeatable,
        edits=edits,
    )
    # The position of an incremental load already says what has been applied.
    # On another machine the same files have other times, so only their content shows them.
    if incremental or (repeatable and not (spec.run_name or current_store().portable)):
        return identity
    content = await content_of(source, download=not repeatable)
    if content:
        code = portable_shape(spec.shape)[2]
        identity = replace(identity, content=digest_of(content.whole, code))
    if repeatable or info.identity.transient:
        return identity
    return with_signatures(identity, spec, info, content, place.id)


def _file_options(spec: JobSpec, format: str) -> list[object]:
    """Return the options that are part of the id of a job that writes files."""
    given = non_defaults(replace(spec.format, overwrite=False, keep=None))
    options = [shape_identity(spec.shape)[0], format, given, spec.read.table, spec.read.via_export]
    return [*options, *filter(None, [spec.read.at])]
