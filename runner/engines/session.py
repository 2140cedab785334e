"""An open stack. Every engine starts the same agent in it, and the host speaks in JSON lines."""

import base64
import json
import os
import queue
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal, Protocol

from runner import guest
from runner.engines.locks import holding_gpu
from runner.guest.install import CA_VARIABLES
from runner.guest.read_only import Bind
from runner.model.errors import PassingFault
from runner.model.events import OnLine
from runner.model.gpu import Gpu
from runner.model.trial import Observation, TrialSpec

GUEST_PACKAGE = "cudamatrix_guest"
"""The guest code's name in a stack, where `runner` may be a module of the user's."""

BOOTSTRAP = f"""
import json, os, sys, tempfile
if sys.version_info < (3, 6):
    sys.exit("it has Python %d.%d, and needs 3.6 or newer" % sys.version_info[:2])
files = json.loads(sys.stdin.buffer.readline().decode())
home = tempfile.mkdtemp(prefix="cudamatrix-")
for name, text in files.items():
    path = os.path.join(home, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(text.encode())
sys.path[:0] = [os.path.join(home, "code"), os.path.join(home, "agent-only")]
from {GUEST_PACKAGE}.agent import main
main(home)
"""
ArchiveKind = Literal["workspace", "ptx_cache", "saved_inputs", "overlays"]
_BUILD_SCRIPTS = ("install.py", "toolchain.py")
_CHUNK = 1 << 20
_SILENCE_LIMIT = 240  # seconds; the agent speaks every second while a trial runs


class AgentLost(PassingFault):
    """The agent never started, or went away. The trial under way has no result."""


class ForkDiscarded(Exception):
    """A forked trial went otherwise than a new process could have. Run it again."""


class Channel(Protocol):
    """A channel joins a session to the standard streams of one agent.

    It passes bytes unchanged and in order. One thread reads `output` while another sends. The
    engine that made the channel closes it, and the agent exits when its stdin closes.
    """

    def send(self, data: bytes) -> None:
        """Writes all of `data` to the agent's stdin, or raises `OSError` if the agent is gone."""

    def output(self) -> Iterator[bytes]:
        """Yields the agent's stdout as it arrives, in pieces of any size, until the agent ends."""

    def errors(self) -> str:
        """Returns at least the end of the agent's stderr. It is called after `output` has ended."""


@cache
def guest_files() -> dict[str, str]:
    root = Path(guest.__file__).parent
    paths = sorted(path for path in root.rglob("*.py") if path.name not in _BUILD_SCRIPTS)
    return {path.relative_to(root).as_posix(): path.read_text() for path in paths}


def pynvml_source() -> str:
    import pynvml

    return Path(pynvml.__file__).read_text(encoding="utf-8")


def _files_for_agent(gpu: Gpu | None) -> dict[str, str]:
    """Trials have `code` on their path, so pynvml stays out of it: a stack may have its own."""
    files = {f"code/{GUEST_PACKAGE}/{name}": text for name, text in guest_files().items()}
    return files | ({"agent-only/pynvml.py": pynvml_source()} if gpu else {})


def device_environment(gpu: Gpu | None) -> dict[str, str]:
    # By UUID, since CUDA, NVML and CDI each number the cards in their own way.
    return {
        "CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else "",
        "CUDAMATRIX_DEVICE": "gpu" if gpu else "cpu",
    }


class Session:
    """A session runs one trial at a time in an open stack. It raises `AgentLost` if that ends."""

    def __init__(self, channel: Channel, gpu: Gpu | None, redact: Callable[[str], str]) -> None:
        self._channel, self._gpu, self._redact = channel, gpu, redact
        self.keeps_read_only = True
        self._messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        self._ask(_files_for_agent(gpu))

    def missing_gpu(self) -> str | None:
        """Why CUDA, asked from inside, does not offer the chosen GPU; None if it does."""
        if self._gpu is None:
            return None
        answer = self._ask({"op": "gpus"}) or {"uuids": [], "problem": "the driver crashed or hung"}
        return None if self._gpu.uuid in answer["uuids"] else str(answer["problem"])

    def mount(self, links: Mapping[str, str], binds: Sequence[Bind] = ()) -> None:
        """Link each target to its source. `binds` are for an engine that has no container."""
        self.keeps_read_only = self._ask({"op": "mount", "links": links, "binds": binds})

    def versions(self) -> dict[str, str]:
        """Of its packages, by name. This is much quicker than `environment`."""
        return dict(self._ask({"op": "versions"}))

    def environment(self) -> dict[str, Any]:
        """Its Python, system, packages and variables. Nothing is imported to find out."""
        return dict(self._ask({"op": "environment"}))

    def _offer_package(self, folder: str) -> None:
        """The agent uses the folder in place if it can see it, and else gets a copy once."""
        request = {"op": "package", "folder": folder}
        if not self._ask(request):
            with tempfile.TemporaryFile() as archive:
                with tarfile.open(fileobj=archive, mode="w") as files:
                    files.add(folder, ".")
                self.load(archive, "overlays")
            self._ask(request)

    def trust(self, bundle: str) -> None:
        self._ask({"op": "trust", "bundle": bundle, "variables": CA_VARIABLES})

    def load(self, archive: IO[bytes], what: ArchiveKind = "workspace") -> None:
        """A session takes one workspace, before its first trial that needs it."""
        archive.flush()
        for offset in range(0, os.fstat(archive.fileno()).st_size, _CHUNK):
            chunk = os.pread(archive.fileno(), _CHUNK, offset)  # other threads read it too
            self._ask({"op": "put", "what": what, "data": base64.b64encode(chunk).decode()})

    def save(self, archive: IO[bytes], what: ArchiveKind = "workspace") -> None:
        """As the last trial left it."""
        self._ask({"op": "pack", "what": what})
        request = {"op": "get", "what": what, "size": _CHUNK}
        while data := self._ask(request | {"offset": archive.tell()}):
            archive.write(base64.b64decode(data))

    def run(self, spec: TrialSpec, on_line: OnLine, on_wait: OnLine | None = None) -> Observation:
        """`on_wait` hears that another command holds the GPU. By default `on_line` does."""
        for folder in filter(None, (spec.packages or {}).values()):
            self._offer_package(folder)
        request = {"op": "run", "spec": spec.model_dump(mode="json")}
        with holding_gpu(self._gpu, on_wait or on_line):
            reply = self._ask(request | {"gpu": self._gpu and self._gpu.uuid}, on_line)
        if reply is None:
            raise ForkDiscarded
        return Observation.model_validate(reply | {"log": self._redact(reply.get("log", ""))})

    def _ask(self, request: object, on_line: OnLine = lambda line: None) -> Any:
        with suppress(OSError):  # the listener reports the end, with the agent's own words
            self._channel.send(json.dumps(request).encode() + b"\n")
        while True:
            message = self._receive()
            if "reply" in message:
                return message["reply"]
            if "error" in message:
                raise AgentLost(f"The stack's agent failed: {message['error'].splitlines()[-1]}")
            on_line(self._redact(message["line"]))

    def _receive(self) -> dict[str, Any]:
        while True:
            try:
                line = self._messages.get(timeout=_SILENCE_LIMIT)
            except queue.Empty:
                raise AgentLost("The stack stopped answering.") from None
            if line is None:
                self._messages.put(None)
                said = self._redact(" ".join(self._channel.errors().split())[-400:])
                raise AgentLost(
                    f"The stack's Python ended: {said or 'it was stopped from outside'}."
                )
            if line.startswith((b'{"reply"', b'{"line"', b'{"error"')):  # not a banner of its own
                return dict(json.loads(line))

    def _listen(self) -> None:
        try:
            for line in split_lines(self._channel.output()):
                self._messages.put(line)
        except (OSError, ValueError):
            pass  # closed under us
        finally:
            self._messages.put(None)


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines only: half a message is no message."""
    pending = b""
    for chunk in chunks:
        *lines, pending = (pending + chunk).split(b"\n")
        yield from lines
