"""Whatever takes a path either takes a URL, or refuses it before anything is done."""

from pathlib import Path

import pytest

import dynaferry
from dynaferry import Check, Follow, Import, Job, RefusedError, Shape, Write


def copy(**options):
    dynaferry.copy("in.csv", "ddb://orders", **options)


# Each entry says whether s3:// is taken, and has a call that uses the path.
PATHS = {
    "--rejects": (True, lambda path: copy(job=Job(rejects=path))),
    "--undo-log": (True, lambda path: copy(job=Job(undo_log=path))),
    "--like": (True, lambda path: copy(write=Write(create=True, like=path))),
    "--diff": (True, lambda path: dynaferry.verify("in.csv", "orders", check=Check(diff=path))),
    "--errors-to": (
        True,
        lambda path: dynaferry.import_from_s3(
            "s3://bucket/in/", "orders", options=Import(bulk_put=True, errors_to=path)
        ),
    ),
    "The undo log": (True, dynaferry.undo),
    "--transform": (False, lambda path: copy(shape=Shape(transform=f"{path}:fix"))),
    "--reverse-transform": (
        False,
        lambda path: dynaferry.sync(
            "old", "new", follow=Follow(reversible=True, reverse_transform=f"{path}:fix")
        ),
    ),
    "The job file": (False, dynaferry.run),
    "-c": (False, lambda path: dynaferry.run("job.yml", config_diff=path)),
    "The zip file": (False, dynaferry.package_lambda),
}


@pytest.mark.parametrize("role", PATHS)
def test_a_url_that_cannot_be_used_is_refused_at_the_start(proxy, role):
    takes_s3, call = PATHS[role]
    for url in ["gs://bucket/key", "S3://bucket/key"] + ([] if takes_s3 else ["s3://bucket/key"]):
        with pytest.raises(RefusedError, match=f"^{role} cannot be the URL"):
            call(url)
    with pytest.raises(RefusedError, match="lacks a slash"):
        call(Path("s3://bucket/key"))
    assert not proxy.calls
    assert not list(Path().iterdir())


def test_a_target_a_state_or_a_prefix_is_not_mistaken_for_a_file(proxy):
    with pytest.raises(RefusedError, match="lacks a slash"):
        dynaferry.copy([{"id": "a"}], Path("s3://bucket/out.jsonl"))
    with pytest.raises(RefusedError, match="lacks a slash"):
        copy(job=Job(state=Path("s3://bucket/state")))
    with pytest.raises(RefusedError, match="does not name an object"):
        copy(job=Job(undo_log="s3://bucket/undo/"))
    assert not list(Path().iterdir())
