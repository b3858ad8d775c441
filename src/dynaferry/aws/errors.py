"""AWS's error replies, worded with advice on what to do next."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dynaferry.base.errors import DynaferryError, ErrorCode
from dynaferry.base.redaction import Redactor
from dynaferry.model.refusals import is_from_kms

_DENIED = ("AccessDeniedException", "AccessDenied", "403")
_BAD_KEYS = "AWS does not accept the credentials. Check --profile and the AWS_ variables."
_EXPIRED = "The credentials have expired. Renew them, for example with `aws sso login`."
_KMS_KEY = "Enable the table's KMS key, or cancel its deletion."
_ADVICE = {
    "UnrecognizedClientException": _BAD_KEYS,
    "InvalidAccessKeyId": _BAD_KEYS,
    "InvalidClientTokenId": _BAD_KEYS,
    "ExpiredTokenException": _EXPIRED,
    "ExpiredToken": _EXPIRED,
    "InvalidSignatureException": "Check the secret key, and this machine's clock.",
    "NoSuchBucket": "Check the bucket's name, or create it.",
}
_ERROR_CODES: dict[str, ErrorCode] = {
    **dict.fromkeys(_DENIED, "access_denied"),
    **{code: "access_denied" for code, said in _ADVICE.items() if said in (_BAD_KEYS, _EXPIRED)},
    **dict.fromkeys(("InvalidSignatureException", "SignatureDoesNotMatch"), "access_denied"),
    **dict.fromkeys(("InternalServerError", "InternalFailure", "RequestTimeout"), "unreachable"),
    **dict.fromkeys(("ServiceUnavailable", *(f"HTTP {n}" for n in range(500, 505))), "unreachable"),
}


class AwsError(DynaferryError):
    """An error reply. `action` is the IAM action of the request, such as `dynamodb:Scan`."""

    def __init__(self, action: str, where: str, code: str, message: str, body: Any = None) -> None:
        super().__init__(action, where, code, message, body, code=_ERROR_CODES.get(code))
        self.action, self.where, self.code, self.message = action, where, code, message
        self.body: dict[str, Any] = body or {}
        self.advice = _KMS_KEY if is_from_kms(message) else _ADVICE.get(code, "")

    @property
    def denied(self) -> bool:
        return self.code in _DENIED

    @property
    def missing_action(self) -> str:
        """The denied IAM action, which may be one that the service takes for its caller."""
        if named := re.search(r"(?:perform|permissions):? ([\w-]+:\w+)", self.message):
            return named[1]
        return "kms:Decrypt" if is_from_kms(self.message) else self.action

    def __str__(self) -> str:
        said = f"{self.code}: {self.message.rstrip('.')}" if self.message else self.code
        if self.denied:
            action = self.missing_action
            if action.startswith("kms:"):
                action += " on the KMS key, whose own policy must allow it too"
            return f"Access to {self.where} was denied ({said}). Allow the IAM action {action}."
        operation = self.action.partition(":")[2]
        return f"{operation} on {self.where} failed: {said}. {self.advice}".rstrip()


class ThrottledError(AwsError):
    """The request was refused for want of capacity, and nothing of it was applied."""

    _code = "throttled"

    @property
    def reasons(self) -> list[str]:
        """The limits that were reached, in words: the table's, an index's, a partition's or the
        account's.
        """
        pairs = self.body.get("ThrottlingReasons") or self.body.get("throttlingReasons") or []
        return [_reason(pair.get("reason", ""), pair.get("resource", "")) for pair in pairs]


def _reason(reason: str, resource: str) -> str:
    what = f"the index {resource.rpartition('/')[2]}" if reason.startswith("Index") else "the table"
    if "KeyRange" in reason:
        return f"one partition of {what} is at its limit, which more capacity does not lift"
    if "AccountLimit" in reason:
        return f"{what} is at the account's throughput quota"
    if "MaxOnDemand" in reason:
        return f"{what} is at its on-demand maximum"
    return f"{what} is at its provisioned capacity"


@contextmanager
def aws_errors(action: str, where: str) -> Iterator[None]:
    """Reword botocore's errors. `action` is the IAM action that the block needs."""
    # The imports are here so that a job between local files need not load botocore.
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, NoRegionError
    from botocore.parsers import ResponseParserError
    from botocore.utils import getproxies

    try:
        yield
    except ClientError as error:
        details = error.response.get("Error", {})
        if not details.get("Code"):
            raise _not_that_service(action, where) from error
        raise AwsError(action, where, details["Code"], details.get("Message", "")) from error
    except ResponseParserError as error:
        raise _not_that_service(action, where) from error
    except NoCredentialsError as error:
        raise DynaferryError(
            "No AWS credentials were found. Give --profile, run `aws sso login` or `aws "
            "configure`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            code="access_denied",
        ) from error
    except NoRegionError as error:
        raise DynaferryError(
            "No AWS region is set. Give --region, or set AWS_REGION.", code="usage"
        ) from error
    except BotoCoreError as error:
        # The clients that botocore makes to find credentials read the proxy's URL for themselves.
        reason = Redactor(getproxies().values()).redact_fragments(str(error))
        raise DynaferryError(
            f"{where}: {reason.rstrip('.')}. Check --profile, --region and --endpoint-url.",
            code=_code_of_client_failure(error),
        ) from error


def _code_of_client_failure(error: Exception) -> ErrorCode | None:
    from botocore import exceptions

    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return "unreachable"
    logins = exceptions.SSOError, exceptions.TokenRetrievalError
    is_login = isinstance(error, (*logins, exceptions.CredentialRetrievalError))
    return "access_denied" if is_login else None


def _not_that_service(action: str, where: str) -> AwsError:
    service = action.partition(":")[0]
    return AwsError(
        action,
        where,
        "UnknownReply",
        f"the endpoint does not answer as {service} does. Check --endpoint-url and "
        "AWS_ENDPOINT_URL; AWS_ENDPOINT_URL_DYNAMODB is for DynamoDB alone",
    )
