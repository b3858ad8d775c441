"""Makes the commands that messages suggest use the same state as the command that was run."""

import os
import re
import shlex
from argparse import Namespace
from pathlib import Path

from dynaferry.base.options import Job
from dynaferry.spec.commands import OPTIONS

_TAKING_STATE = ["jobs", *(name for name in OPTIONS if "state" in OPTIONS[name].get(Job, ()))]
_SUGGESTED_COMMAND = re.compile(rf"`dynaferry (?:{'|'.join(_TAKING_STATE)})\b")
_CONNECTION_OPTIONS = ("region", "profile", "endpoint_url", "role_arn")


def state_options(arguments: Namespace) -> list[str]:
    """Return the options with which another command finds this one's state."""
    given = getattr(arguments, "Job.state", None)
    on_s3 = (given or os.environ.get("DYNAFERRY_STATE_DIR", "")).startswith("s3://")
    words = ["--state", given if on_s3 else str(Path(given).absolute())] if given else []
    for name in _CONNECTION_OPTIONS if on_s3 else ():
        if value := getattr(arguments, f"Connection.{name}", None):
            words += ["--" + name.replace("_", "-"), value]
    return words


def with_options(message: str, options: list[str]) -> str:
    """Add the options to each command in backticks that takes `--state`."""
    return _SUGGESTED_COMMAND.sub(lambda at: f"{at[0]} {shlex.join(options)}".rstrip(), message)
