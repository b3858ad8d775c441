"""Setting the function up and taking it down. Both can be run again after a failure."""

from dataclasses import dataclass
from typing import Any

from dynaferry.aws.session import Session
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.commands.lambda_sync.code_bucket import CodeBucket
from dynaferry.commands.lambda_sync.service import Service, polls
from dynaferry.commands.lambda_sync.stack import Stack
from dynaferry.commands.lambda_sync.template import template
from dynaferry.spec.identity import digest_of

_MESSAGE_COUNTS = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]


@dataclass(frozen=True, kw_only=True)
class FunctionSpec:
    """What the function runs, reads and writes."""

    bundle: bytes
    shape: str
    stream_arn: str
    reads_source: bool
    # A first deployment ignores the changes from before this time.
    not_before: int
    target_arn: str
    target_table: str
    target_region: str
    target_role_arn: str | None
    target_endpoint_url: str | None


class Deployment:
    """The stack and the code bucket for one pair of tables.

    The function, its role and its failure queue share one name. That name depends only on the
    tables, so a pair of tables can never have two functions.
    """

    def __init__(self, session: Session, source: str, target: str, target_region: str) -> None:
        self._session = session
        self._region = session.client("lambda").meta.region_name
        self._digest = digest_of(self._region, source, target_region, target)
        self.name = f"dynaferry-{source[:18]}-{target[:18]}-{self._digest}".replace(".", "_")
        self._stack = Stack(session, self.name.replace("_", "-"))
        self._lambda = Service(session, "lambda", self.name)
        self._sqs = Service(session, "sqs", self.name)

    def deploy(self, spec: FunctionSpec, reporter: Reporter) -> str:
        """Create or update the stack, and return the failure queue's URL once records flow."""
        reporter.note(f"Deploying the stack {self._stack.name}. This can take a few minutes.")
        current = self._stack.parameters()
        bucket = self._bucket()
        key = bucket.upload(spec.bundle)
        body = template(key, spec.shape)
        parameters = {
            "Name": self.name,
            "CodeBucket": bucket.name,
            "CodeKey": key,
            "SourceStreamArn": spec.stream_arn,
            "ReadSource": "true" if spec.reads_source else "false",
            "NotBefore": str(spec.not_before),
            "TargetTableArn": spec.target_arn,
            "TargetTable": spec.target_table,
            "TargetRegion": spec.target_region,
            "TargetRoleArn": spec.target_role_arn or "",
            "TargetEndpointUrl": spec.target_endpoint_url or "",
        }
        if current is None:
            self._create(body, parameters)
        else:
            parameters["FailureQueueArn"] = current.get("FailureQueueArn", "")
            # The function may be behind, and must not ignore changes that it has yet to apply.
            parameters["NotBefore"] = current.get("NotBefore", "0")
            self._stack.update(body, parameters)
        self._check_trigger(spec.stream_arn)
        return str(self._sqs.call("get_queue_url", QueueName=self.name)["QueueUrl"])

    def remove(self) -> tuple[bool, int]:
        """Delete the stack, the bucket and the queue, but keep a queue that holds failures.

        Returns whether anything existed, and the number of failures.
        """
        found = self._stack.delete()
        self._refuse_function_without_stack()
        found |= self._bucket().delete()
        # The queue is counted last, when nothing can add to it any more.
        queue = self._queue_url()
        if queue is None:
            return found, 0
        counts = self._queue_attributes(queue, _MESSAGE_COUNTS)
        failures = sum(int(count) for count in counts.values())
        if not failures:
            self._sqs.call("delete_queue", QueueUrl=queue)
        return True, failures

    def _create(self, body: dict[str, Any], parameters: dict[str, str]) -> None:
        # What a failed first attempt left has to go before its name can be used again.
        self._stack.delete()
        self._refuse_function_without_stack()
        # A queue outlives its stack, and its failures must still count.
        queue = self._queue_url()
        if queue:
            parameters["FailureQueueArn"] = self._queue_attributes(queue, ["QueueArn"])["QueueArn"]
        self._stack.create(body, parameters)

    def _check_trigger(self, stream_arn: str) -> None:
        """Raise if the trigger was disabled or deleted, which CloudFormation does not notice."""
        for _ in polls(f"The trigger of {self.name}"):
            states = [t["State"] for t in self._triggers() if t["EventSourceArn"] == stream_arn]
            if "Enabled" in states:
                return
            if "Disabled" in states:
                raise DynaferryError(
                    f"The trigger of {self.name} is disabled, so no changes are applied. Enable it "
                    "in the Lambda console.",
                )
            if not states:
                raise DynaferryError(
                    f"The trigger of {self.name} was deleted, so no changes are applied. Remove "
                    "the deployment before you deploy again.",
                )

    def _refuse_function_without_stack(self) -> None:
        if self._lambda.call_if_exists("get_function_configuration", FunctionName=self.name):
            raise DynaferryError(
                f"The function {self.name} belongs to no stack, and may still be applying changes. "
                "Delete its trigger, the function and the role of the same name in the AWS console."
            )

    def _triggers(self) -> list[dict[str, Any]]:
        reply = self._lambda.call("list_event_source_mappings", FunctionName=self.name)
        return list(reply["EventSourceMappings"])

    def _bucket(self) -> CodeBucket:
        return CodeBucket(self._session, self._region, self._digest)

    def _queue_url(self) -> str | None:
        reply = self._sqs.call_if_exists("get_queue_url", QueueName=self.name)
        return reply["QueueUrl"] if reply else None

    def _queue_attributes(self, url: str, names: list[str]) -> dict[str, str]:
        reply = self._sqs.call("get_queue_attributes", QueueUrl=url, AttributeNames=names)
        return dict(reply["Attributes"])
