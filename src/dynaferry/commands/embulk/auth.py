"""Embulk's `auth_method`s, as botocore credentials."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from botocore import credentials
from botocore.utils import InstanceMetadataFetcher

from dynaferry.base.errors import DynaferryError
from dynaferry.commands.embulk.job_file import choice

_METHODS = ("basic", "session", "env", "instance", "profile", "properties", "default")


class Auth(msgspec.Struct, kw_only=True):
    """The options by which a section of a job file finds its AWS credentials."""

    auth_method: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None
    profile_file: str | None = None
    profile_name: str = "default"


@dataclass(frozen=True)
class _Keys:
    access_key: str
    secret_key: str = field(repr=False)
    token: str | None = field(repr=False, default=None)

    def __call__(self) -> Any:
        return credentials.Credentials(self.access_key, self.secret_key, self.token)


@dataclass(frozen=True)
class _Profile:
    file: str
    name: str

    def __call__(self) -> Any:
        if found := credentials.SharedCredentialProvider(self.file, self.name).load():
            return found
        raise DynaferryError(
            f"{self.file} has no keys for the profile {self.name!r}. Check profile_file and "
            "profile_name."
        )


def instance_credentials(environment: Mapping[str, str] = os.environ) -> Any:
    """Load the credentials of the ECS task's role, or if there is none, of the EC2 instance's."""
    settings = {
        "ec2_metadata_service_endpoint": environment.get("AWS_EC2_METADATA_SERVICE_ENDPOINT")
    }
    fetcher = InstanceMetadataFetcher(timeout=1, num_attempts=2, env=environment, config=settings)
    if (
        found := credentials.ContainerProvider(environment).load()
        or credentials.InstanceMetadataProvider(fetcher).load()
    ):
        return found
    raise DynaferryError(
        "`auth_method: instance` found no instance profile or task role. Run it on EC2 or ECS."
    )


def credentials_for(auth: Auth, properties: Sequence[str]) -> Callable[[], Any] | None:
    """Return a function that loads the credentials, or `None` for the standard AWS chain.

    `properties` are Java system properties, each written as `name=value`.
    """
    implied = "basic" if auth.access_key_id or auth.secret_access_key else "default"
    method, variables = choice(auth.auth_method or implied, _METHODS, "The auth_method"), os.environ
    match method:
        case "default":
            return None
        case "instance":
            return instance_credentials
        case "profile":
            file = (
                auth.profile_file
                or variables.get("AWS_CREDENTIAL_PROFILES_FILE")
                or "~/.aws/credentials"
            )
            return _Profile(str(Path(file).expanduser()), auth.profile_name)
        case "env":
            needs = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the environment"
            keys = [
                variables.get("AWS_ACCESS_KEY_ID") or variables.get("AWS_ACCESS_KEY"),
                variables.get("AWS_SECRET_KEY") or variables.get("AWS_SECRET_ACCESS_KEY"),
                variables.get("AWS_SESSION_TOKEN"),
            ]
        case "properties":
            needs = (
                "-Daws.accessKeyId=... and -Daws.secretKey=... on the command line or in "
                "JAVA_TOOL_OPTIONS"
            )
            inherited = re.findall(r"(?:^|\s)-D(\S+)", variables.get("JAVA_TOOL_OPTIONS", ""))
            given = {
                name: value.strip("'\"")
                for name, _, value in (p.partition("=") for p in [*inherited, *properties])
            }
            keys = [
                given.get(f"aws.{name}") for name in ("accessKeyId", "secretKey", "sessionToken")
            ]
        case _:
            needs = "access_key_id, secret_access_key" + (
                " and session_token" if method == "session" else ""
            )
            keys = [
                auth.access_key_id,
                auth.secret_access_key,
                auth.session_token if method == "session" else None,
            ]
    access_key, secret_key, token = keys
    if not access_key or not secret_key or (method == "session" and not token):
        raise DynaferryError(f"`auth_method: {method}` needs {needs}. Give them.")
    return _Keys(access_key, secret_key, token)
