"""Optional dependencies."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from dynaferry.base.errors import DynaferryError


def install_command(extra: str) -> str:
    return f"pip install 'dynaferry[{extra}]' (in a checkout: pip install '.[{extra}]')"


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into the command that installs the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = (
            f"{purpose} needs the package {error.name}, which is not installed. Install it with: "
            f"{install_command(extra)}."
        )
        if extra == "ion" and sys.version_info >= (3, 14):
            message += " That takes a C compiler on this Python, and none on Python 3.11 to 3.13."
        raise DynaferryError(message) from error
