"""Everything that can go wrong, by name. Each schedule draws some of it."""

import random
from collections import Counter
from dataclasses import dataclass

from dynaferry.aws.transport import Reply, TransportError
from simulation.dynamodb.errors import ServiceError
from simulation.dynamodb.service import READS, SINGLE_WRITES, WRITES
from simulation.dynamodb.transactions import cancellation

# The faults that do not strike one request. The code that causes each asks for it by name.
CIRCUMSTANCES = {
    "kill": "kill -9, at any step",
    "interrupt": "Ctrl-C, at any step",
    "long-downtime": "a resume after the tokens of transactions have expired",
    "refused-items": "the table refuses items for a reason that a client cannot foresee",
    "shard-splits": "shards close and split, and their children are listed late",
    "uneven-children": "one child of a split is listed well after the other",
    "child-before-parent": "a shard is listed before its parent is",
    "many-empty-pages": "up to twenty empty pages come before a stream's records",
    "late-records": "a change can be read from the stream only seconds after it was made",
    "state-on-s3": "the state is on S3, and the disk is new after each kill",
    "stall": "with state on S3, a process is frozen past its lease, and a second runner starts",
    "second-runner": "with state on S3, a job is started twice",
    "s3-outage": "with state on S3, that cannot be reached for up to 100 seconds",
    "workers": "a job starts workers by itself at any moment, or a copy has --workers",
    "lost-worker": "a worker dies",
    "early-statements": "a job sends PartiQL statements from its start, as a large one would",
}
# The share of schedules that have each. The others are in 70% of them.
_SHARES = {"state-on-s3": 0.25, "s3-outage": 0.3, "early-statements": 0.6, "workers": 0.3}
# A small job sends only a few batches of statements.
_WEIGHTS = {"refused-statements": 5, "statements-in-doubt": 5}

REQUEST_FAULTS = {}


@dataclass(kw_only=True)
class Fate:
    """What becomes of one request. Times are in seconds after it was sent."""

    # `None` if it never reaches the service.
    lands_after: float | None
    answered_after: float
    partly: bool | str = False
    # The service's answer, in place of doing what was asked.
    refusal: ServiceError | None = None
    # What the client gets, in place of the service's answer.
    outcome: Reply | TransportError | None = None
    corrupted: bool = False


def fault(*operations):
    """Makes the function a fault of its name, for these operations or else for all."""

    def register(function):
        REQUEST_FAULTS[function.__name__.replace("_", "-")] = function, operations
        return function

    return register


@fault(*READS, *WRITES, "GetRecords")
def throttle(fate, chance, operation, request):
    codes = ["ProvisionedThroughputExceededException", "ThrottlingException"]
    code = "LimitExceededException" if operation == "GetRecords" else chance.choice(codes)
    fate.refusal = ServiceError(code, "Rate exceeded")


@fault("BatchWriteItem", "BatchGetItem")
def unprocessed(fate, chance, operation, request):
    fate.partly = True


@fault("Scan", "Query", "GetRecords")
def short_page(fate, chance, operation, request):
    fate.partly = True


@fault(*SINGLE_WRITES, "TransactWriteItems")
def conflict(fate, chance, operation, request):
    if operation in SINGLE_WRITES:
        fate.refusal = ServiceError("TransactionConflictException", "A transaction is ongoing")
        return
    reasons = [{"Code": "None"} for _ in request["TransactItems"]]
    chance.choice(reasons)["Code"] = chance.choice(["TransactionConflict", "ThrottlingError"])
    fate.refusal = cancellation(reasons)


@fault("BatchExecuteStatement")
def refused_statements(fate, chance, operation, request):
    codes = ["ProvisionedThroughputExceeded", "ThrottlingError", "RequestLimitExceeded"]
    fate.partly = chance.choice([*codes, "TransactionConflict"])


@fault("BatchExecuteStatement")
def statements_in_doubt(fate, chance, operation, request):
    fate.partly = "InternalServerError"


@fault("BatchExecuteStatement")
def denied_statements(fate, chance, operation, request):
    if chance.random() < 0.5:
        fate.partly = "AccessDenied"
    else:
        fate.refusal = ServiceError("AccessDeniedException", "User is not authorized")


@fault("GetRecords")
def expired_iterator(fate, chance, operation, request):
    fate.refusal = ServiceError("ExpiredIteratorException", "The iterator has expired")


@fault()
def connection_refused(fate, chance, operation, request):
    fate.lands_after = None
    fate.outcome = TransportError("connection refused", may_have_arrived=False)


@fault()
def lost_request(fate, chance, operation, request):
    lost_reply(fate, chance, operation, request)
    fate.lands_after = None


@fault()
def lost_reply(fate, chance, operation, request):
    fate.answered_after += chance.choice([0, 0, 0, 1, 30])
    fate.outcome = TransportError("connection reset", may_have_arrived=True)


@fault()
def late_reply(fate, chance, operation, request):
    fate.answered_after += chance.uniform(0.5, 5)


@fault()
def slow_request(fate, chance, operation, request):
    seconds = chance.uniform(0.1, 2)
    fate.lands_after += seconds
    fate.answered_after += seconds


@fault()
def error_after_applying(fate, chance, operation, request):
    fate.outcome = Reply(500, b'{"__type":"com.amazonaws.dynamodb.v20120810#InternalServerError"}')


@fault(*WRITES)
def late_write(fate, chance, operation, request):
    fate.lands_after += chance.uniform(0.1, 2.5)
    fate.outcome = Reply(504, b"<html>Gateway Timeout</html>")


@fault(*WRITES)
def very_late_write(fate, chance, operation, request):
    late_write(fate, chance, operation, request)
    fate.lands_after += 3.5


@fault()
def bad_checksum(fate, chance, operation, request):
    fate.corrupted = True


@fault()
def empty_object_reply(fate, chance, operation, request):
    fate.lands_after, fate.outcome = None, Reply(200, b"{}")


@fault()
def empty_body_reply(fate, chance, operation, request):
    fate.lands_after, fate.outcome = None, Reply(200, b"")


@fault()
def html_reply(fate, chance, operation, request):
    fate.lands_after, fate.outcome = None, Reply(200, b"<html>Sign in to this network</html>")


ALL = [*REQUEST_FAULTS, *CIRCUMSTANCES]
_OF_S3 = ["connection-refused", "lost-request", "lost-reply", "late-reply", "slow-request"]
_OF_S3_WRITES = [*_OF_S3, "error-after-applying", "late-write", "very-late-write"]


class Faults:
    """The faults of one schedule. Those that are `forced` are always among them."""

    def __init__(self, seed, forced=(), left_out=()):
        self.struck = Counter()
        self.suspended = False
        self._chance = random.Random(f"{seed} faults")
        self.rates = {}
        for name in ALL:
            # A generator for each, so that forcing one fault does not redraw the others.
            chance = random.Random(f"{seed} {name}")
            share = _SHARES.get(name, 0.7 if name in CIRCUMSTANCES else 0.35)
            drawn = chance.random() < share
            if (drawn or name in forced) and name not in left_out:
                self.rates[name] = chance.choice([0.01, 0.03, 0.1])

    def __contains__(self, name):
        if name not in ALL:
            raise KeyError(name)
        return name in self.rates

    def strikes(self, name, weight=1.0):
        if name not in self or self.suspended:
            return False
        if self._chance.random() >= self.rates[name] * weight:
            return False
        self.struck[name] += 1
        return True

    def strike_request(self, fate, operation, request):
        """Let at most one fault change the request's fate. Returns its name."""
        for name, (function, operations) in REQUEST_FAULTS.items():
            if operations and operation not in operations:
                continue
            # A fault of few operations has fewer chances.
            if self.strikes(name, _WEIGHTS.get(name, 2 if operations else 0.5)):
                function(fate, self._chance, operation, request)
                return name
        return None

    def strike_s3_request(self, fate, is_write):
        return self._strike_other_request(fate, is_write, weight=0.5 if is_write else 0.1)

    def strike_catalog_request(self, fate, is_write):
        # A job makes few commits, and each of them matters.
        return self._strike_other_request(fate, is_write, weight=3 if is_write else 0.3)

    def _strike_other_request(self, fate, is_write, weight):
        for name in _OF_S3_WRITES if is_write else _OF_S3:
            if self.strikes(name, weight):
                REQUEST_FAULTS[name][0](fate, self._chance, None, None)
                return name
        return None
