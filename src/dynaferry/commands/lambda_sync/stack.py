"""Creating, updating and deleting a CloudFormation stack."""

import json
import uuid
from typing import Any

from dynaferry.aws.errors import AwsError
from dynaferry.aws.session import Session
from dynaferry.base.errors import DynaferryError
from dynaferry.commands.lambda_sync.service import Service, polls

# A stack in one of these states cannot be updated.
_DELETE_ONLY = ("CREATE_FAILED", "ROLLBACK_COMPLETE", "ROLLBACK_FAILED", "DELETE_FAILED")


class Stack:
    """A CloudFormation stack. Each method returns once no operation on it is in progress."""

    def __init__(self, session: Session, name: str) -> None:
        self.name = name
        self._cloudformation = Service(session, "cloudformation", f"the stack {name}")

    def parameters(self) -> dict[str, str] | None:
        """Return the stack's parameters, or `None` if there is no stack that can be updated."""
        stack = self._settled()
        if stack is None or stack["StackStatus"] in _DELETE_ONLY:
            return None
        return {one["ParameterKey"]: one["ParameterValue"] for one in stack["Parameters"]}

    def create(self, template: dict[str, Any], parameters: dict[str, str]) -> None:
        self._run("create_stack", "CREATE_COMPLETE", **_request(template, parameters))

    def update(self, template: dict[str, Any], parameters: dict[str, str]) -> None:
        try:
            self._run("update_stack", "UPDATE_COMPLETE", **_request(template, parameters))
        except AwsError as error:
            if "No updates are to be performed" not in error.message:
                raise

    def delete(self) -> bool:
        """Delete the stack, and return whether it existed."""
        if self._settled() is None:
            return False
        self._run("delete_stack", "DELETE_COMPLETE")
        return True

    def _run(self, method: str, success: str, **request: Any) -> None:
        # The token marks this operation's events, apart from those of earlier failures.
        token = f"dynaferry-{uuid.uuid4()}"
        self._cloudformation.call(method, StackName=self.name, ClientRequestToken=token, **request)
        stack = self._settled()
        status = stack["StackStatus"] if stack else "DELETE_COMPLETE"
        if status == success:
            return
        reason = self._failure_reason(stack, token) if stack else "someone else deleted it"
        raise DynaferryError(f"The stack {self.name} ended in {status}: {reason.rstrip('.')}.")

    def _settled(self) -> dict[str, Any] | None:
        for _ in polls(f"The stack {self.name}"):
            reply = self._cloudformation.call_if_exists("describe_stacks", StackName=self.name)
            if reply is None:
                break
            stack: dict[str, Any] = reply["Stacks"][0]
            if not stack["StackStatus"].endswith("_IN_PROGRESS"):
                return stack
        return None

    def _failure_reason(self, stack: dict[str, Any], token: str) -> str:
        reply = self._cloudformation.call("describe_stack_events", StackName=stack["StackId"])
        # Events come newest first. The oldest failure is the cause, and the others follow from it.
        events = [
            event
            for event in reversed(reply["StackEvents"])
            if event.get("ClientRequestToken") == token and event.get("ResourceStatusReason")
        ]
        for event in events:
            if event["ResourceStatus"].endswith("_FAILED"):
                return f"{event['LogicalResourceId']} failed: {event['ResourceStatusReason']}"
        for event in events:
            if event["ResourceStatus"].endswith("ROLLBACK_IN_PROGRESS"):
                return str(event["ResourceStatusReason"])
        return str(stack.get("StackStatusReason") or "CloudFormation gave no reason")


def _request(template: dict[str, Any], parameters: dict[str, str]) -> dict[str, Any]:
    return {
        "TemplateBody": json.dumps(template),
        "Parameters": [
            {"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()
        ],
        "Capabilities": ["CAPABILITY_NAMED_IAM"],
    }
