"""Tables that a job has begun to create, written down so that the next run can finish them."""

from dataclasses import asdict, dataclass
from typing import Any

from dynaferry.spec.identity import digest_of
from dynaferry.state.shared_files import (
    Content,
    read_shared,
    remove_shared,
    update_shared,
    write_shared,
)

# A table's creation time can be this far from the request's, because of retries and of clocks that
# differ.
_SLACK_SECONDS = 1200


@dataclass(kw_only=True)
class Creation:
    """What `CreateTable` was asked for, and what is to be done after it."""

    began: float
    keys: list[str]
    time_to_live: str | None
    # This is known once the table has been seen.
    table_id: str | None = None

    def made(self, table_id: str, keys: list[str], created: Any) -> bool:
        """Return whether this creation made the table, and not someone else under the same name."""
        if self.table_id is not None:
            return table_id == self.table_id
        return keys == self.keys and abs(float(created) - self.began) < _SLACK_SECONDS


class CreationFile:
    """Holds the unfinished creation of the table of one name at one endpoint, if there is one."""

    def __init__(self, url: str, region: str, name: str) -> None:
        self._name = f"creations/{digest_of(url, region, name)}.json"

    def read(self) -> Creation | None:
        content = read_shared(self._name)
        return Creation(**content) if content else None

    def write(self, creation: Creation) -> None:
        write_shared(self._name, asdict(creation))

    def replace(self, expected: Creation | None, creation: Creation | None) -> bool:
        """Change the record, and return true, unless another run has changed it first."""
        before, after = (asdict(one) if one else {} for one in (expected, creation))

        def if_unchanged(now: Content) -> Content:
            return after if now == before else now

        return update_shared(self._name, if_unchanged, lock="creations") == after

    def remove(self) -> None:
        remove_shared(self._name)
