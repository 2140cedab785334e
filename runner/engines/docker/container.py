"""One container's whole life, with its standard streams attached."""

import os
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.types import LogConfig, Mount

from runner.engines.docker import program
from runner.engines.docker.client import (
    DOCKER_ERRORS,
    Api,
    describe,
    explained,
    for_one_stream,
    is_broken_connection,
)
from runner.engines.docker.gpu_ways import GpuWay
from runner.model import workload
from runner.model.errors import HostProblem, PassingFault, StackUnavailable
from runner.model.owners import is_gone, this_process
from runner.model.workload import Sandbox

CONTAINER_LABEL = "cudamatrix.container"
_finished: set[str] = set()
"""This process's own. One outlives its removal if the daemon was down just then."""
_NOBODY = "65534:65534"
_MEMORY_SHARE = 0.95
_KEPT_ERROR_BYTES = 4000
_HEADER, _STDERR = struct.Struct(">BxxxL"), 2


class StartFailed(HostProblem):
    """The daemon refused the container, most often over the GPU."""


@dataclass(frozen=True)
class ContainerSpec:
    image: str
    command: Sequence[str]
    way: GpuWay
    sandbox: Sandbox
    environment: dict[str, str] = field(default_factory=dict)
    tty: bool = False
    shown_folder: Path | None = None
    """Mounted read-only as the working folder."""


class ContainerChannel:
    """The standard streams of a container that has no terminal."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._errors = connection, b""
        self._socket.settimeout(None)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def output(self) -> Iterator[bytes]:
        # Not the SDK's reader, which waits on the socket while TLS already holds the data.
        while header := self._read(_HEADER.size):
            stream, size = _HEADER.unpack(header)
            if stream == _STDERR:
                self._errors = (self._errors + self._read(size))[-_KEPT_ERROR_BYTES:]
            else:
                yield self._read(size)

    def errors(self) -> str:
        return self._errors.decode(errors="replace")

    def _read(self, size: int) -> bytes:
        """So many bytes, or none."""
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data))):
                return b""
            data += more
        return data


@contextmanager
def running(api: Api, spec: ContainerSpec) -> Iterator[ContainerChannel]:
    """The daemon removes the container even if this process is killed."""
    with ExitStack() as streams, _created(api, spec, remove_on_exit=True) as container_id:
        with _start_errors():
            wanted = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            connection = streams.enter_context(for_one_stream()).attach_socket(container_id, wanted)
            if not isinstance(connection, socket.socket):  # without TLS it is a read-only file
                connection = socket.socket(fileno=os.dup(connection.fileno()))
                streams.enter_context(connection)
            api.start(container_id)
        yield ContainerChannel(connection)


def run_on_terminal(api: Api, spec: ContainerSpec) -> int:
    """Runs the container on this process's standard streams, and returns its exit code."""
    with _created(api, spec, remove_on_exit=False) as container_id:
        status = program.start_on_terminal(container_id)
        with explained("wait for the shell"):
            state = api.inspect_container(container_id)["State"]
    if state["Status"] == "created":
        raise StartFailed(state["Error"].rstrip(".") or "`docker start` failed")
    return status


@contextmanager
def _created(api: Api, spec: ContainerSpec, *, remove_on_exit: bool) -> Iterator[str]:
    with _start_errors():
        container_id = _create(api, spec, remove_on_exit)
    try:
        yield container_id
    finally:
        _finished.add(container_id)
        with suppress(*DOCKER_ERRORS):
            api.remove_container(container_id, force=True, v=True)
        with suppress(*DOCKER_ERRORS):  # the daemon may have begun first
            api.wait(container_id, condition="removed", timeout=60)


@contextmanager
def _start_errors() -> Iterator[None]:
    try:
        yield
    except DOCKER_ERRORS as error:
        if is_broken_connection(error):
            raise PassingFault(f"Docker could not start a container: {describe(error)}.") from None
        raise StartFailed(describe(error)) from None


def _create(api: Api, spec: ContainerSpec, remove_on_exit: bool) -> str:
    sandbox, config = spec.sandbox, dict(spec.way.host_config)
    binds = [(_place_of(sandbox, m), m.mounted, m.writable) for m in sandbox.mounts]
    binds += [("/work", spec.shown_folder, False)] if spec.shown_folder else []
    config["mounts"] = [
        *config.get("mounts", ()),
        *(
            Mount(at, str(path), type="bind", read_only=not writable)
            for at, path, writable in binds
        ),
    ]
    info = api.info()
    # A lab's data often belongs to a group. In a user namespace the host's ids mean other groups,
    # and one beyond its range keeps the container from starting.
    is_mapped = any("rootless" in o or "userns" in o for o in info.get("SecurityOptions") or ())
    if sandbox.mounts and not is_mapped:
        config["group_add"] = sorted({*config.get("group_add", ()), *map(str, os.getgroups())})
    if info.get("MemoryLimit"):  # so that a trial that eats it all dies before the machine does
        config["mem_limit"] = int(info["MemTotal"] * _MEMORY_SHARE)
    host_config = api.create_host_config(
        network_mode=_network(api) if sandbox.network else "none",
        cap_drop=["ALL"],
        cap_add=list(sandbox.capabilities),
        security_opt=["no-new-privileges"],
        # As much as the host's own /dev/shm may take. It costs nothing until it is used.
        shm_size=sandbox.shm_size or info["MemTotal"] // 2,
        log_config=LogConfig(type=LogConfig.types.NONE),
        auto_remove=remove_on_exit,
        **config,
    )
    # The user has no entry in the image's /etc/passwd, which torch asks for unless USER is set.
    identity = {"HOME": "/tmp", "USER": "cudamatrix", "LANG": "C.UTF-8"}
    created = api.create_container(
        spec.image,
        entrypoint=list(spec.command),
        environment=identity | spec.way.environment | spec.environment,
        user=_user(sandbox, info),
        working_dir="/work" if spec.shown_folder else "/tmp",
        stdin_open=True,
        tty=spec.tty,
        labels={CONTAINER_LABEL: this_process()},
        healthcheck={"test": ["NONE"]},
        host_config=host_config,
        use_config_proxy=sandbox.network,
    )
    return str(created["Id"])


def _user(sandbox: Sandbox, info: dict[str, Any]) -> str:
    """Root's trials run as nobody, unless they must get at root's files."""
    if any("rootless" in option for option in info.get("SecurityOptions") or ()):
        return "0:0"  # which is the user there
    if sandbox.root and os.getuid() and any(mount.writable for mount in sandbox.mounts):
        raise StackUnavailable(
            "With `root`, what it writes to a mount would belong to root. Remove `root` or :rw."
        )
    if sandbox.root:
        return "0:0"
    return f"{os.getuid()}:{os.getgid()}" if os.getuid() or sandbox.mounts else _NOBODY


def _place_of(sandbox: Sandbox, mount: workload.Mount) -> str:
    return mount.target if mount.is_absolute else f"/mnt/cudamatrix/{sandbox.mounts.index(mount)}"


def links(sandbox: Sandbox) -> dict[str, str]:
    """The working folder is made later, so a mount in it is a link to one outside."""
    return {m.target: _place_of(sandbox, m) for m in sandbox.mounts if not m.is_absolute}


def _network(api: Api) -> str:
    return "default" if api.networks(names=["bridge", "podman"]) else "host"


def remove_abandoned(api: Api) -> None:
    with suppress(*DOCKER_ERRORS):
        for found in api.containers(all=True, filters={"label": CONTAINER_LABEL}):
            if found["Id"] in _finished or is_gone(found["Labels"][CONTAINER_LABEL]):
                with suppress(*DOCKER_ERRORS):
                    api.remove_container(found["Id"], force=True, v=True)


def remove_stopped(api: Api) -> list[str]:
    """Running ones belong to a live run: a container stops when its run's process ends."""
    with explained("remove containers"):
        filters = {"label": CONTAINER_LABEL, "status": ["created", "exited", "dead"]}
        stopped = [container["Id"] for container in api.containers(all=True, filters=filters)]
        for container_id in stopped:
            api.remove_container(container_id, v=True)
    return [f"container {container_id[:12]}" for container_id in stopped]
