"""Finding the deployed functions that follow a table's stream."""

from dynaferry.aws.session import Session
from dynaferry.commands.lambda_sync.service import Service
from dynaferry.commands.lambda_sync.template import HANDLER


def function_following(session: Session, stream_arn: str) -> str | None:
    """Return the name of a function with our handler that this stream triggers, if there is one.

    A stack made from `lambda package` can give its function any name, so the handler identifies it.
    """
    service = Service(session, "lambda", f"the functions that {stream_arn} triggers")
    page: dict[str, str] = {}
    while True:
        reply = service.call("list_event_source_mappings", EventSourceArn=stream_arn, **page)
        for trigger in reply["EventSourceMappings"]:
            function = service.call_if_exists(
                "get_function_configuration", FunctionName=trigger["FunctionArn"]
            )
            if function and function.get("Handler") == HANDLER:
                return str(function["FunctionName"])
        if not reply.get("NextMarker"):
            return None
        page = {"Marker": reply["NextMarker"]}
