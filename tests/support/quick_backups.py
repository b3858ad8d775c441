"""The command with a segment every tenth of a second, so that a test need not wait for one."""

from dynaferry.cli import main as command
from dynaferry.commands.continuous_backup import keeper, recording, steps
from dynaferry.connectors.continuous import following, upkeep
from dynaferry.connectors.dynamodb.streams import follower

CONSTANTS = {
    follower: {
        "_POLL_SECONDS": 0.05,
        "_IDLE_POLL_SECONDS": 0.1,
        "_LIST_SECONDS": 0.05,
        "_EMPTY_PAGES_WHEN_DRAINED": 2,
    },
    recording: {"_SEGMENT_SECONDS": 0.1, "_IDLE_SEGMENT_SECONDS": 0.3},
    keeper: {"_RETRY_SECONDS": 0.05, "_UPKEEP_SECONDS": 1},
    steps: {"_LIST_SECONDS": 0.3},
    following: {"_POLL_SECONDS": 0.05, "_LIST_SECONDS": 0.2},
    upkeep: {"_FEWEST_IN_A_PACK": 3},
}


def follow_quickly(monkeypatch):
    """Shorten the waits of a job in this process that follows a stream or a backup."""
    for module in (follower, following):
        for name, value in CONSTANTS[module].items():
            monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(follower, "_LIST_PAGE_SECONDS", 0.02)


def main():
    for module, constants in CONSTANTS.items():
        assert constants.keys() <= vars(module).keys()
        vars(module).update(constants)
    command.main()
