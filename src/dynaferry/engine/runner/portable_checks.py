"""What a job may not do if its state is on S3."""

import os

from dynaferry.aws.storage.s3 import glob_matches
from dynaferry.base.errors import DynaferryError
from dynaferry.spec.addresses import Address
from dynaferry.spec.job import JobSpec


def check_fit_for_portable_state(spec: JobSpec, state: str) -> None:
    for flag, path in (("--rejects", spec.job.rejects), ("--undo-log", spec.job.undo_log)):
        if path and Address.parse(os.fspath(path)).kind == "local":
            raise DynaferryError(
                f"{flag} {path} would be lost with this machine's disk, while the job goes on from "
                f"{state}. Give {flag} an s3:// URL.",
                code="usage",
            )
    source, head = spec.source_address, f"{state}/heads/job.json"
    if source.kind == "s3" and (
        head.startswith(source.given.rstrip("/") + "/") or glob_matches(source.given, head)
    ):
        raise DynaferryError(
            f"The state in {state} would be read as part of {source}. Give --state a prefix "
            "outside it.",
            code="usage",
        )
