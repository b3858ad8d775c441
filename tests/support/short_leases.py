"""The command with leases of a few seconds, so that a test can outlast one."""

from dynaferry.cli import main as command
from dynaferry.state.portable import leases, store

TIMES = {
    "COMMIT_SECONDS": 0.1,
    "_CACHE_SECONDS": 0.1,
    "_WATCH_SECONDS": 0.1,
    "RENEW_SECONDS": 0.5,
    "LEASE_SECONDS": 2,
    "TAKEOVER_SECONDS": 3,
}


def main():
    for module in (leases, store):
        vars(module).update({name: TIMES[name] for name in TIMES.keys() & vars(module).keys()})
    command.main()
