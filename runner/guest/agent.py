"""The process that stays in an open stack and runs its trials.

It reads one JSON request a line on stdin. For each it writes any number of `{"line": ...}`
heartbeats and one `{"reply": ...}`. When stdin closes, for whatever reason, it stops the trial
and exits, so nothing outlives the host's process.
"""

import base64
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any, Dict, Union

from . import distributions, driver, processes, read_only
from .overlays import Overlays
from .trial import HostGone, TrialRunner
from .workspace import OWNER_FILE, OWNER_VARIABLE, PtxCache, SavedInputs, Workspace, remove


def send(**message: Any) -> None:
    sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.flush()


def answer(request: Dict[str, Any], runner: TrialRunner, home: str) -> Any:
    operation, workspace = request["op"], runner.folder.workspace
    if operation == "gpus":
        return driver.ask("visible_gpus")
    if operation == "environment":
        return distributions.describe_environment()
    if operation == "versions":
        return distributions.versions()
    if operation == "package":
        return runner.folder.overlays.take(request["folder"])
    if operation == "mount":
        workspace.links, binds = request["links"], request["binds"]
        return not binds or read_only.protect([*binds, (home, home, True)])
    if operation == "trust":
        Path(home, "certificates.pem").write_text(request["bundle"])
        return os.environ.update(dict.fromkeys(request["variables"], home + "/certificates.pem"))
    if operation in ("put", "pack", "get"):
        return _carry(request, getattr(runner.folder, request["what"]))
    return runner.run(request["spec"], request["gpu"], lambda line: send(line=line))


def _carry(
    request: Dict[str, Any], cargo: Union[Workspace, PtxCache, SavedInputs, Overlays]
) -> Any:
    if request["op"] == "pack":
        return cargo.pack()
    with cargo.archive.open("ab" if request["op"] == "put" else "rb") as file:
        if request["op"] == "put":
            return file.write(base64.b64decode(request["data"]))
        file.seek(request["offset"])
        return base64.b64encode(file.read(request["size"])).decode()


def main(home: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    processes.adopt_orphans()
    processes.allow_open_files()
    try:
        Path(home, OWNER_FILE).write_text(os.environ.get(OWNER_VARIABLE, ""))
        runner = TrialRunner(home)
        send(reply="ready")
        for line in iter(sys.stdin.buffer.readline, b""):
            try:
                send(reply=answer(json.loads(line.decode()), runner, home))
            except (HostGone, BrokenPipeError):
                break
            except Exception:
                send(error=traceback.format_exc())
    finally:
        processes.kill_descendants()
        os.chdir("/")
        read_only.let_go_of(home)
        remove(Path(home))
