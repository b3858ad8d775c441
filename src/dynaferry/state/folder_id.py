"""The state folder's id, which tells a job here from the same job on another machine."""

import os

from dynaferry.state.shared_files import (
    update_shared,
)


def state_folder_id() -> str:
    """Return the id. It is chosen at random on first use, and kept."""
    new = {"id": os.urandom(16).hex()}
    return str(update_shared("identity/id.json", lambda kept: kept or new, lock="identity")["id"])
