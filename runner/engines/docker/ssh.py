"""Reaching an ssh:// daemon as the docker command does, so that the user's ssh settings hold."""

import socket
import subprocess
import tempfile
import threading
from functools import cache
from urllib.parse import unquote, urlsplit

from runner.model.errors import HostProblem


@cache
def tunnel(address: str) -> "Tunnel":
    return Tunnel(address)


class Tunnel:
    """A private socket here. Each connection to it gets an ssh of its own, and ends that."""

    def __init__(self, address: str) -> None:
        parts = urlsplit(address)
        if not parts.hostname:
            raise HostProblem(f"{address} names no host. Write it like ssh://me@gpu-box.")
        self._command = ["ssh", "-T", "-oBatchMode=yes", "-oServerAliveInterval=20"]
        self._command += ["-l", unquote(parts.username)] if parts.username else []
        self._command += ["-p", str(parts.port)] if parts.port else []
        self._command += ["--", parts.hostname, "docker", "system", "dial-stdio"]
        self._folder = tempfile.TemporaryDirectory(prefix="cudamatrix-")
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{self._folder.name}/docker.sock")
        self._listener.listen()
        self.address = f"unix://{self._listener.getsockname()}"
        threading.Thread(target=self._serve, daemon=True).start()

    def last_error(self) -> str:
        """The last that ssh had to say."""
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]

    def _serve(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            threading.Thread(target=self._forward, args=(connection,), daemon=True).start()

    def _forward(self, connection: socket.socket) -> None:
        with connection:
            ends = connection.fileno()
            try:
                # In a session of its own, since Ctrl-C must leave it to remove the container.
                subprocess.run(
                    self._command,
                    stdin=ends,
                    stdout=ends,
                    stderr=self._errors,
                    start_new_session=True,
                )
            except OSError as error:
                self._errors.write(f"ssh cannot be run: {error.strerror}".encode())
