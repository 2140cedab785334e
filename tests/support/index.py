"""A pip index, PyTorch's index, a conda-forge mirror and a proxy, all on loopback."""

import base64
import hashlib
import json
import re
import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name


class Index:
    def __init__(self):
        self.pypi = {}  # file name: (content, upload day)
        self.pytorch = {}  # folder/file name: content
        self.channel = None  # a folder, served in place of conda-forge
        self.login = None
        self.has_dates = self.has_ranges = self.has_torch_pages = self.has_torch_hashes = True
        self.tampered = set()
        self.requests = []
        self.url = None
        self.cache_control = "no-store"
        self.before_answer = lambda path: None  # or a status, or "cut"

    def add(self, wheel, day="2018-01-01"):
        self.pypi[wheel[0]] = (wheel[1], day)

    def add_to_pytorch(self, folder, wheel):
        self.pytorch[f"{folder}/{wheel[0]}"] = wheel[1]

    def settings(self, url=None):
        url = url or self.url
        return {
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_FIND_LINKS": None,
            "PIP_EXTRA_INDEX_URL": None,
            "PIP_INDEX_URL": f"{url}/simple",
            "CUDAMATRIX_TORCH_INDEX": f"{url}/whl",
            "CUDAMATRIX_CONDA_CHANNEL": self.channel and f"{url}/channel",
        }

    def fetched(self, part):
        return [path for path in self.requests if part in path]

    def answer(self, path):
        """The content type and body, or None."""
        if match := re.fullmatch(r"/simple/([^/]+)/", path):
            return self._pypi_page(match[1])
        if match := re.fullmatch(r"/whl/(cu\d+)/(?:(\w+)/|torch_stable\.html)", path):
            return self._pytorch_page(match[1], match[2]) if self.has_torch_pages else None
        name = path.split("/", 2)[-1]
        if path.startswith("/channel/"):
            file = self.channel / name
            return file.is_file() and ("application/octet-stream", file.read_bytes())
        content = self.pytorch.get(name) or self.pypi.get(name, [None])[0]
        if name in self.tampered:  # still a sound archive, with another date on its first file
            content = content[:12] + bytes([content[12] ^ 2]) + content[13:]
        return content and ("application/zip", content)

    def _pypi_page(self, project):
        files = [
            {"filename": name, "url": f"/files/{quote(name)}", "size": len(content)}
            | {"hashes": {"sha256": hashlib.sha256(content).hexdigest()}}
            | ({"upload-time": f"{day}T12:00:00Z"} if self.has_dates else {})
            for name, (content, day) in self.pypi.items()
            if canonicalize_name(name.partition("-")[0]) == project
        ]
        page = {"meta": {"api-version": "1.1"}, "name": project, "files": files}
        return files and ("application/vnd.pypi.simple.v1+json", json.dumps(page).encode())

    def _pytorch_page(self, folder, project):
        # Like the real one, a page also links to another folder's files with the same names.
        links = [
            f'<a href="/whl/{quote(path)}{self._fragment(content)}">x</a><br/>'
            for path, content in sorted(self.pytorch.items())
            if path.startswith((f"{folder}/{project or ''}", f"cpu/{project or ''}"))
        ]
        return links and ("text/html", "\n".join(links).encode())

    def _fragment(self, content):
        return f"#sha256={hashlib.sha256(content).hexdigest()}" if self.has_torch_hashes else ""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        index, as_proxy = self.server.index, self.path.startswith("http:")
        path = unquote(urlsplit(self.path).path)
        index.requests.append(path)
        fault = index.before_answer(path)
        if isinstance(fault, int):
            return self._send(fault, {})
        given = self.headers.get("Proxy-Authorization" if as_proxy else "Authorization")
        if index.login and given != "Basic " + base64.b64encode(index.login.encode()).decode():
            return self._send(407 if as_proxy else 401, {"WWW-Authenticate": 'Basic realm="x"'})
        if path.startswith("/conda-forge/"):
            import rattler  # late: a GPU host with no network may lack it

            upstream = rattler.Channel("conda-forge").base_url + path.removeprefix("/conda-forge/")
            return self._send(302, {"Location": upstream})
        if not (found := index.answer(path)):
            return self._send(403 if path.startswith("/whl/") else 404, {})  # as S3 does
        kind, body = found
        headers = {"Content-Type": kind, "Cache-Control": index.cache_control}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted and index.has_ranges:
            headers["Content-Range"] = f"bytes {wanted[1]}-{wanted[2]}/{len(body)}"
            return self._send(206, headers, body[int(wanted[1]) : int(wanted[2]) + 1])
        if fault == "cut":
            return self._send(200, headers | {"Content-Length": len(body)}, body[: len(body) // 2])
        return self._send(200, headers, body)

    def _send(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


@contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def serving(index, tls=None):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.index, server.handle_error = index, lambda *arguments: None
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    with running(server):
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"


@contextmanager
def serving_folder(folder):
    """As a page of links, which a Docker build can reach where it cannot reach the folder."""
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    )
    with running(server):
        yield f"http://127.0.0.1:{server.server_port}/"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
