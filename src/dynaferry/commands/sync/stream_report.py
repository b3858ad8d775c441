"""What a sync that follows a stream saves and shows after each checkpoint."""

from dataclasses import dataclass

from dynaferry.commands.sync.verification.verifier import Verifier
from dynaferry.connectors.dynamodb.streams.source import StreamSource
from dynaferry.engine.pipeline.transfer import Transfer


@dataclass
class StreamReport:
    """Saves how late the stream has been, and reports how far the verification has come."""

    transfer: Transfer
    verifier: Verifier | None
    # The user is told once that the tables match, unless this is set.
    is_quiet: bool

    def after_checkpoint(self, stream: StreamSource) -> str:
        job = self.transfer.job
        record = job.record.migration
        if stream.follower.slowest > record.slowest + 1:
            record.slowest = stream.follower.slowest
            job.save()
        if not (self.verifier and record.backfilled):
            return ""
        status = self.verifier.status(stream.lag() - stream.follower.usual_lag)
        if status["verified"] and not self.is_quiet:
            self.is_quiet = True
            self.transfer.reporter.note("Verified: the tables match, and a switch would be short.")
        job.publish(**status)
        return str(status["verification"])
