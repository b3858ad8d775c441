"""The two ways from a job to AWS, the transport and the session. Neither opens a connection."""

import asyncio
import json
import zlib
from email.utils import formatdate
from types import SimpleNamespace

from dynaferry.aws.session import Endpoint
from dynaferry.aws.transport import Reply, TransportError
from simulation.checks import require
from simulation.dynamodb.errors import ServiceError
from simulation.dynamodb.service import WRITES
from simulation.dynamodb.tables import REGION
from simulation.faults import Fate

ENDPOINT = "http://127.0.0.1:9"


class Network:
    """The transport of one command."""

    def __init__(self, world, process):
        self.writes = 0
        self.s3 = process.connect_to_s3()
        self._world, self._process = world, process

    async def __call__(self, headers, body):
        world = self._world
        operation = dict(headers)["x-amz-target"].partition(".")[2]
        request = json.loads(body)
        if self.s3 and not self._process.dead:
            self.s3.check_leases(operation)
        self._process.step(f"send {operation}")
        answer = asyncio.get_running_loop().create_future()
        if not self._process.dead:
            there, back = (world.latency * world.timing.uniform(0.1, 1) for _ in range(2))
            there += self._process.lateness(most=8)
            fate = Fate(lands_after=there, answered_after=there + back)
            fault = world.faults.strike_request(fate, operation, request)
            world.log(f"{operation}{f' [{fault}]' if fault else ''} {body.decode()}")
            if fate.outcome or fate.corrupted or fault == "statements-in-doubt":
                world.may_have_resent = True
            self._send(operation, request, fate, answer)
        outcome = await answer
        self._process.step(f"receive {operation}")
        if isinstance(outcome, TransportError):
            raise outcome
        return outcome

    async def close(self):
        pass

    def _send(self, operation, request, fate, answer):
        reply = None

        def land():
            nonlocal reply
            # No job can mend what lands after its end.
            if not (self._process.succeeded and operation in WRITES):
                reply = self._serve(operation, request, fate)

        def deliver():
            if not answer.done():
                answer.set_result(fate.outcome or reply)

        if fate.lands_after is not None:
            self._world.clock.call_later(fate.lands_after, land)
        self._world.clock.call_later(fate.answered_after, deliver)

    def _serve(self, operation, request, fate):
        world = self._world
        require(operation != "DeleteTable", "Harmless", "the job drops a table")
        try:
            if fate.refusal:
                raise fate.refusal
            status, content = 200, world.service.call(operation, request, fate.partly)
        except ServiceError as error:
            status, content = error.status, error.body()
        else:
            if operation in WRITES:
                world.writes += 1
                self.writes += 1
            if not self._process.dead:
                world.process = self._process
            for observer in world.observers:
                observer(operation, request, content)
        body = json.dumps(content, separators=(",", ":"), ensure_ascii=False).encode()
        world.log(f"  {operation} lands: {status} {body.decode()}")
        checksum = str(zlib.crc32(body))
        if fate.corrupted:
            body = body.replace(b"1", b"7").replace(b"{", b"{ ")
        return Reply(status, body, checksum, formatdate(world.clock.time(), usegmt=True).encode())


class Session:
    """Stands in for the product's session, and for botocore's clients other than S3's."""

    def __init__(self, world, process, network, connection, keyring):
        self.connection = connection
        self._world, self._process, self._network = world, process, network

    def endpoint(self, service, table_arn):
        return Endpoint(url=ENDPOINT, signing_region=REGION, region=REGION, name=ENDPOINT)

    def keys(self, afresh=False, expired=None):
        return SimpleNamespace(access_key="dummy", secret_key="dummy", token=None)

    def client(self, service, region=None):
        return self._network.s3 if service == "s3" else self

    def list_event_source_mappings(self, **request):
        return {"EventSourceMappings": []}

    def describe_scalable_targets(self, **request):
        targets = self._world.scalable_targets.values()
        ids = request["ResourceIds"]
        return {"ScalableTargets": [target for target in targets if target["ResourceId"] in ids]}

    def register_scalable_target(self, **target):
        self._process.step("send RegisterScalableTarget")
        if not self._process.dead:
            self._world.scalable_targets[target["ResourceId"], target["ScalableDimension"]] = target
        self._process.step("receive RegisterScalableTarget")
        return {}
