"""The command with a short deadline after SIGTERM, and a progress line five times a second."""

from dynaferry.cli import console, ending, main as command


def main():
    ending.CLEANUP_SECONDS, ending.EXIT_SECONDS = 1.5, 5
    console.PROGRESS_LOG_SECONDS = 0.2
    command.main()
