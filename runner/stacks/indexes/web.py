"""HTTP with the user's proxy, certificates and logins, and reading wheels without fetching them."""

import hashlib
import io
import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.message import Message
from email.parser import BytesParser
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry
from urllib3.exceptions import InsecureRequestWarning

from runner.guest.install import without_login
from runner.model.errors import StackUnavailable
from runner.stacks.indexes.local_faults import raise_if_local
from runner.stacks.indexes.sources import Sources

_TIMEOUTS = (10, 60)  # to connect, and for each read
_CHUNK = 1 << 20


class Unreachable(StackUnavailable):
    """A server gave no usable answer."""


class Web:
    def __init__(self, sources: Sources, session: requests.Session, bundle: str) -> None:
        self._sources, self._session, self._bundle = sources, session, bundle

    def get(self, url: str, **headers: str) -> requests.Response:
        """The reply, with its body unread. A 403 or 404 is returned: either can mean `absent`."""
        parts = urlsplit(without_login(url))
        trusted = {parts.hostname, parts.netloc} & set(self._sources.settings["trusted_hosts"])
        with _explained(url), warnings.catch_warnings():
            warnings.simplefilter("ignore", InsecureRequestWarning)
            reply = self._session.get(
                self._sources.with_login(url),
                headers=headers,
                stream=True,
                timeout=_TIMEOUTS,
                verify=False if trusted else self._bundle,
            )
        if not reply.ok and reply.status_code not in (403, 404):
            reply.close()
            raise Unreachable(f"{without_login(url)} answered {reply.status_code} {reply.reason}.")
        return reply

    def text(self, url: str) -> str | None:
        with _explained(url), self.get(url) as reply:
            return reply.text if reply.ok else None

    def chunks(self, url: str, **headers: str) -> Iterator[bytes]:
        with _explained(url), self.get(url, **headers) as reply:
            reply.raise_for_status()
            yield from reply.iter_content(_CHUNK)

    def sha256(self, url: str, on_chunk: Callable[[bytes], object] = lambda chunk: None) -> str:
        found = hashlib.sha256()
        for chunk in self.chunks(url):
            found.update(chunk)
            on_chunk(chunk)
        return found.hexdigest()

    @contextmanager
    def wheel(self, url: str) -> Iterator["Wheel"]:
        try:
            with self._seekable(url) as file, zipfile.ZipFile(file) as archive:
                yield Wheel(archive, size=file.seek(0, io.SEEK_END))
        except (zipfile.BadZipFile, zlib.error, KeyError) as error:
            raise StackUnavailable(f"{without_login(url)} is not a wheel: {error}") from error

    @contextmanager
    def _seekable(self, url: str) -> Iterator[IO[bytes]]:
        if url.startswith("file:"):
            with open(unquote(urlsplit(url).path), "rb") as local:
                yield local
            return
        with self.get(url, Range="bytes=0-0") as reply:
            size = re.search(r"/(\d+)$", reply.headers.get("Content-Range", ""))
        if size:
            yield io.BufferedReader(_RangeReader(self, url, int(size[1])), _CHUNK)
            return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(self.chunks(url))
            yield copy


class Wheel:
    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self.archive, self.size = archive, size

    def metadata(self) -> Message:
        for name in self.archive.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                return BytesParser().parsebytes(self.archive.read(name))
        raise KeyError("it has no METADATA")

    def requirements(self) -> list[str]:
        return self.metadata().get_all("Requires-Dist", [])


class _RangeReader(io.RawIOBase):
    def __init__(self, web: Web, url: str, size: int) -> None:
        self._web, self._url, self._size, self._position = web, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        data = b"".join(self._web.chunks(self._url, Range=f"bytes={self._position}-{end - 1}"))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def open_web(sources: Sources) -> Iterator[Web]:
    retry = Retry(
        total=2,
        connect=1,
        read=1,
        backoff_factor=0.5,
        status_forcelist=(429, 500, 502, 503, 504),
        respect_retry_after_header=False,
        raise_on_status=False,
    )
    with sources.client_environment() as environment, requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        yield Web(sources, session, environment["SSL_CERT_FILE"])


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except requests.RequestException as error:
        raise_if_local(" ".join(re.findall(r"\[Errno \d+\] [\w /-]+", str(error))))
        host = urlsplit(without_login(url)).netloc
        raise Unreachable(f"{host} cannot be reached ({_reason(error)}).") from error


def _reason(error: requests.RequestException) -> str:
    if error.response is not None:
        return f"HTTP {error.response.status_code}"
    for sign, reason in (
        ("ProxyError", "the proxy refused"),
        ("SSLError", "its certificate is not trusted; name your CA in SSL_CERT_FILE"),
        ("NameResolutionError", "its name does not resolve"),
        ("timed out", "timed out"),
        ("refused", "connection refused"),
    ):
        if sign in str(error):
            return reason
    return "the connection broke"
