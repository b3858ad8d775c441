"""Faults to plant in the writer of an Iceberg table."""

import io
from unittest import mock

from msgspec.structs import replace

from dynaferry.connectors.iceberg import expiry, writer
from dynaferry.connectors.iceberg.edits import Edit
from dynaferry.connectors.iceberg.writer import Writer


def no_fence():
    return mock.patch.object(Writer, "_refuse_unless_ours", lambda self, table, record: self.record)


def landed_commit_not_noticed():
    class NeverSent(dict):
        def __contains__(self, snapshot):
            return False

    send, after_landing = Writer._send, Writer._after_landing

    def send_and_forget(self, edit, commit, attempts):
        attempts.sent = NeverSent(attempts.sent)
        return send(self, edit, commit, attempts)

    def remember(self, table, attempts, earlier):
        attempts.sent = dict(attempts.sent)
        return after_landing(self, table, attempts, earlier)

    return mock.patch.multiple(Writer, _send=send_and_forget, _after_landing=remember)


def deletes_from_a_stale_snapshot():
    """Rows are looked for only in the files that a job wrote, though an engine has moved them."""
    digests_of = Edit._digests_of

    def of_own_files(edit, file):
        return digests_of(edit, file) if "-" in file.file_path else io.BytesIO()

    return mock.patch.object(Edit, "_digests_of", of_own_files)


def shared_files_expired():
    def named_by_expired(files, before, after):
        expired = (one for one in before.snapshots if not after.snapshot_by_id(one.snapshot_id))
        return {manifest.manifest_path for one in expired for manifest in one.manifests(files)}

    return mock.patch.object(expiry, "_named_only_by_expired", named_by_expired)


def landed_files_taken_for_orphans():
    """A claim removes the files of the fenced run's last commit, and not those of its next."""
    left_by = writer._left_by

    def one_commit_early(table, fenced):
        return left_by(table, [replace(one, counter=one.counter - 1) for one in fenced])

    return mock.patch.object(writer, "_left_by", one_commit_early)


PLANTS = (
    no_fence,
    landed_commit_not_noticed,
    deletes_from_a_stale_snapshot,
    shared_files_expired,
    landed_files_taken_for_orphans,
)
