"""Runs a command, and ends it and its children when stdin closes.

It must lead a process group of its own. Usage: COMMAND...
"""

import os
import signal
import subprocess
import sys
import threading


def _end_with_stdin() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_stdin, daemon=True).start()
    sys.exit(subprocess.call(sys.argv[1:], stdin=subprocess.DEVNULL))
