"""Running a command so that it and its children end with this process, even after `kill -9`.

This file is also the supervising process. It waits on a pipe that only its parent holds open, and
kills its own process group when that pipe closes.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO


def run(
    command: Sequence[str],
    environment: Mapping[str, str],
    on_line: Callable[[str], None],
    on_start: Callable[[Callable[[], None]], None],
    stdin: IO[bytes] | int = subprocess.DEVNULL,
) -> int:
    """Returns the exit status as a shell gives it, with 128 added to the number of a signal.

    `on_start` receives a function that kills the command, which any thread may call.
    """
    reader, writer = os.pipe()
    with open(reader, "rb") as theirs, open(writer, "wb") as ours:
        process = subprocess.Popen(
            [sys.executable, "-I", __file__, str(theirs.fileno()), *command],
            env=environment,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        with process, ours:
            on_start(ours.close)
            for line in process.stdout or ():
                on_line(line)
            return shell_status(process.wait())


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def _kill_group_when_closed(descriptor: int) -> None:
    os.read(descriptor, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_kill_group_when_closed, args=[int(sys.argv[1])], daemon=True).start()
    sys.exit(shell_status(subprocess.call(sys.argv[2:])))
