"""Run a command, and write its CPU, time and peak memory to a file.

A child's peak memory begins as that of its parent, so the parent is this small process.
"""

import os
import signal
import sys
import time

# An endless job is ended by Ctrl-C, which reaches this process too.
signal.signal(signal.SIGINT, lambda *_: None)
report, *command = sys.argv[1:]
began = time.monotonic()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
seconds = time.monotonic() - began
megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
with open(report, "w") as file:  # noqa: PTH123
    print(usage.ru_utime + usage.ru_stime, seconds, megabytes, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
