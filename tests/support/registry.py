"""A real registry on loopback, with a password, behind a relay that can cut it off."""

import base64
import json
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import yaml

from tests.support.index import running
from tests.support.needs import need

LOGIN = "me:correct-horse"
_HTPASSWD = "me:$2y$04$TZZOWQao0vn...vCq0HmKOdYUksPyVaVOMHENI/HPFUaiKvQBohc2"


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            threading.Thread(target=self._pump, args=(upstream, self.request), daemon=True).start()
            self._pump(self.request, upstream)

    def _pump(self, source, target):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self.server.bytes_left > 0:
                self.server.bytes_left -= len(data)
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Registry(socketserver.ThreadingTCPServer):
    daemon_threads = True
    bytes_left = float("inf")
    """It dies once this many have passed."""

    @property
    def host(self):
        return f"127.0.0.1:{self.server_address[1]}"

    def docker_config(self, folder, login=LOGIN):
        """As `docker login` leaves it. Returns the variable that points at it."""
        folder.mkdir(exist_ok=True)
        auths = {self.host: {"auth": base64.b64encode(login.encode()).decode()}}
        (folder / "config.json").write_text(json.dumps({"auths": auths}))
        return {"DOCKER_CONFIG": folder}


@contextmanager
def serving_registry(folder):
    program = shutil.which("docker-registry") or shutil.which("registry")
    need(program, "needs the program docker-registry, to push to")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    (folder / "htpasswd").write_text(_HTPASSWD + "\n")
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"127.0.0.1:{address[1]}", "relativeurls": True},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
    }
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [program, "serve", folder / "config.yml"], stdout=log, stderr=log
        )
    try:
        while "listening on" not in (folder / "log").read_text():
            assert process.poll() is None, (folder / "log").read_text()
            time.sleep(0.05)
        registry = Registry(("127.0.0.1", 0), _Relay)
        registry.upstream = address
        with running(registry):
            yield registry
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder / "data", ignore_errors=True)
