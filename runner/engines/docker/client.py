"""Reaching the Docker daemon, and putting its errors into words."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import docker
import requests
import urllib3
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException
from docker.types import CancellableStream

from runner.engines.docker import address, ssh
from runner.model.errors import CudamatrixError, HostProblem, PassingFault
from runner.model.events import Stop

DOCKER_ERRORS = (DockerException, StoreError, OSError, urllib3.exceptions.HTTPError)
# Untyped on purpose: the SDK's stubs lack much of the low-level API that streams need.
Api = Any


class _Client(docker.APIClient):
    def request(self, *arguments: Any, **options: Any) -> requests.Response:
        # Or REQUESTS_CA_BUNDLE would take the place of the daemon's own CA.
        return super().request(*arguments, **{"verify": self.verify, **options})


def connect(version: str | None = None) -> Api:
    """With no `version` of the API, this asks the daemon for its own."""
    through = None
    try:
        settings = address.daemon_settings()
        if settings.get("base_url", "").startswith("ssh://"):
            through = ssh.tunnel(settings["base_url"])
            settings = {"base_url": through.address}
        api: Api = _Client(version=version, timeout=20, max_pool_size=32, **settings)
    except (*DOCKER_ERRORS, ValueError) as error:
        raise PassingFault(_why_not(error, through)) from error
    api.timeout = 600  # removing or committing gigabytes is slow and silent
    return api


@contextmanager
def for_one_stream(stop: Stop | None = None) -> Iterator[Api]:
    """A client of its own, whose connections break when the block ends or `stop` is set.

    The SDK does not hand out the response of a build or an attachment, so requests' hook finds it.
    """
    connections = Stop()
    if stop:
        stop.breaks(connections.set)

    def note(response: requests.Response, **_: object) -> None:
        connections.breaks(CancellableStream(iter(()), response).close)

    with connect() as api:
        api.hooks["response"].append(note)
        try:
            yield api
        finally:
            connections.set()


@contextmanager
def classic_builder(stop: Stop) -> Iterator[Callable[..., Iterator[dict[str, Any]]]]:
    """The SDK's `build`, for a base that is here already. Setting `stop` ends the build."""
    with for_one_stream(stop) as api, tempfile.NamedTemporaryFile("w") as config:
        # With no entry at all, the SDK would run every credential helper, and fail on a broken one.
        print('{"auths": {"none.invalid": {}}}', file=config, flush=True)
        api.reload_config(config.name)
        yield partial(api.build, rm=True, forcerm=True, decode=True)


def _why_not(error: BaseException, through: ssh.Tunnel | None) -> str:
    if through:
        said = through.last_error().rstrip(".")
        return f"No Docker daemon answers over ssh ({said}); it takes a key or an agent."
    if "Permission" in str(error):
        return "You may not use Docker's socket: join the `docker` group."
    if re.search("SSL|TLS|certificate", str(error)):
        return "TLS to the Docker daemon failed: check DOCKER_CERT_PATH, or the context's files."
    return "No Docker daemon answers; start one, or set DOCKER_HOST."


def is_broken_connection(error: BaseException) -> bool:
    broken = requests.RequestException | urllib3.exceptions.HTTPError | ConnectionError
    return isinstance(error, broken) and not isinstance(error, APIError)


def describe(error: BaseException) -> str:
    """Never the request's address, whose query holds the build arguments."""
    if isinstance(error, APIError):
        return str(error.explanation).strip().rstrip(".")
    if is_broken_connection(error):
        return "the connection to the daemon broke"
    return re.sub(r"\?\S+", "", str(error)).rstrip(".")


@contextmanager
def explained(doing: str, kind: type[CudamatrixError] = HostProblem) -> Iterator[None]:
    try:
        yield
    except DOCKER_ERRORS as error:
        kind = PassingFault if is_broken_connection(error) else kind
        raise kind(f"Docker could not {doing}: {describe(error)}.") from None
