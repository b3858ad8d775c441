"""The key of `--mask` from one run to the next."""

from dataclasses import replace

from dynaferry.aws.tables import Table
from dynaferry.base.options import MaskKey, Shape
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.masks import masks_keys
from dynaferry.engine.encoding.plan import Plan
from dynaferry.spec.identity import mask_key_digest
from dynaferry.spec.masking import KEY_VARIABLE
from dynaferry.state.jobs import JobState
from dynaferry.state.masked_tables import last_mask_key, note_mask_key


def with_kept_key(shape: Shape, job: JobState) -> Shape:
    """Return the shape with the random key of the job's first run."""
    if shape.mask_key is None or not shape.mask_key.random:
        return shape
    if job.record.mask_key is None:
        job.record.mask_key = shape.mask_key.secret
        job.save()
    return replace(shape, mask_key=MaskKey(job.record.mask_key, random=True))


def clash_of_keys(info: SourceInfo, plan: Plan, table: Table, adds: bool) -> str | None:
    """Return why these masks must not go into the table if it has items, or else `None`.

    `adds` is true for a job that writes only some items, which must match the others.
    """
    shape = plan.shape
    if shape.mask_key is None or plan.edit:
        return None
    if shape.mask_key.random:
        if not masks_keys(info, shape, table.keys):
            return None
        return (
            f"The key of {table} is masked, and a random mask gives it new values in each run, so "
            "the items that are there would stay beside their copies. Empty the table, and set "
            f"{KEY_VARIABLE} for this run and later ones"
        )
    if last_mask_key(table.id) in (None, mask_key_digest(shape)):
        return None
    if not (adds or masks_keys(info, shape, table.keys)):
        return None
    return (
        f"The items in {table} were masked with another key, so these would not match them. Set "
        f"{KEY_VARIABLE} to that key, or else empty the table and copy everything again"
    )


def remember_key(shape: Shape, table: Table) -> None:
    if shape.mask_key:
        note_mask_key(table.id, mask_key_digest(shape) or "random")
