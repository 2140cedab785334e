"""Cold Docker builds, beside a plain `RUN pip install torch==X`. Usage: [one] [eight] [shared]

Both start from the same Python layer, and use the same builder. cudamatrix's time is that of the
whole `build` command, which also checks hashes and imports each torch to measure it.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from docker.errors import APIError

from benchmarks.measuring import ROOT, Target, conclude, cudamatrix
from runner.engines.docker import buildkit
from runner.engines.docker.builder import context_of, prefers_buildkit
from runner.engines.docker.client import Api, connect
from runner.engines.docker.images import Images, error_in
from runner.model.settings import Settings
from runner.stacks.indexes.sources import Sources

EIGHT = ("1.1.0", "1.2.0", "1.3.0", "1.3.1", "1.4.0", "1.5.0", "1.5.1", "1.6.0")
_LABEL = "cudamatrix.benchmark"
_NO_NETWORK = {"https_proxy": "http://127.0.0.1:0", "http_proxy": "http://127.0.0.1:0"}


@cache
def daemon() -> Api:
    api = connect()
    api.params["version"] = 2 if prefers_buildkit(api.info()) else 1
    return api


def plain_build(tag: str, dockerfile: str, files: dict[str, str] | None = None) -> str:
    context = context_of({"Dockerfile": dockerfile, **(files or {})})
    for message in daemon().build(
        fileobj=context, custom_context=True, tag=tag, network_mode="host", rm=True, decode=True
    ):
        if problem := error_in(message):
            sys.exit(problem)
    return tag


@dataclass(frozen=True)
class Site:
    """A copy of the committed locks, and a base image on which nothing has been built."""

    folder: Path
    base: str
    mark: str

    def build(self, releases: Sequence[str], **env: str) -> tuple[float, list[str]]:
        """The seconds that it took, and the images."""
        flags = ["--json", "--engine=docker", "--torch", *releases]
        done = cudamatrix(self.folder, "build", *flags, env={"CUDAMATRIX_BASE": self.base, **env})
        stacks = json.loads(done.output)["stacks"]
        if problem := next((stack["reason"] for stack in stacks if stack["reason"]), None):
            sys.exit(problem)
        return done.seconds, [stack["location"] for stack in stacks]


@contextmanager
def new_site() -> Iterator[Site]:
    mark = uuid.uuid4().hex[:12]
    # BuildKit's cache takes no heed of labels.
    marked = f"FROM {Settings.from_environment().base}\nLABEL {_LABEL}={mark}\nENV SITE={mark}"
    base = plain_build(f"cudamatrix-benchmark:{mark}", marked)
    try:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(ROOT / "dockerfiles", Path(folder, "dockerfiles"))
            yield Site(Path(folder), base, mark)
    finally:
        for image in daemon().images(quiet=True, filters={"label": f"{_LABEL}={mark}"}):
            with suppress(APIError):
                daemon().remove_image(image, force=True)
        buildkit.prune(daemon(), mark)
        Images(daemon()).free_build_cache()


def python_layer(site: Site) -> str:
    """Builds the layers up to Python, with pip set up as it is here. Returns that image."""
    (lock,) = site.folder.glob("dockerfiles/torch1.6.0-*/lock.json")
    whole = lock.read_text()
    content = json.loads(whole)
    lock.write_text(json.dumps(content | {"layers": content["layers"][:1]}))
    cudamatrix(
        site.folder,
        "build",
        "--engine=docker",
        "--torch=1.6.0",
        env={"CUDAMATRIX_BASE": site.base},
        code=3,
    )
    lock.write_text(whole)
    (found,) = daemon().images("cudamatrix", filters={"label": f"{_LABEL}={site.mark}"})
    sources = Sources(site.folder)
    settings = "".join(
        f"ENV {k}={json.dumps(v)}\n" for k, v in sources.for_pip().items() if k != "PIP_FIND_LINKS"
    )
    dockerfile = f"FROM {found['RepoTags'][0]}\nCOPY ca.pem /\nENV PIP_CERT=/ca.pem\n{settings}"
    return plain_build(f"{site.base}-python", dockerfile, {"ca.pem": sources.certificates()})


def with_pip(site: Site, layer: str, release: str) -> float:
    dockerfile = f"FROM {layer}\nRUN pip install torch=={release} # {site.mark}"
    make_ready_for(release)
    started = time.monotonic()
    image = plain_build(f"{site.base}-pip", dockerfile)
    seconds = time.monotonic() - started
    daemon().remove_image(image)
    buildkit.prune(daemon(), site.mark)
    return seconds


def make_ready_for(release: str) -> None:
    """A mirror may forget a wheel within seconds, and the disk may have work left over."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", "--no-deps", f"--dest={folder}"]
        command += ["--no-cache-dir", "--python-version=3.7", "--platform=manylinux1_x86_64"]
        subprocess.run([*command, f"torch=={release}"], capture_output=True, check=True)
    os.sync()


def one_round(releases: Sequence[str]) -> tuple[float, float, float]:
    """Seconds: with pip, with cudamatrix, and with that again."""
    with new_site() as site:
        layer = python_layer(site)
        plain = sum(with_pip(site, layer, release) for release in releases)
        make_ready_for(releases[0])
        return plain, site.build(releases)[0], site.build(releases, **_NO_NETWORK)[0]


def beside_pip(name: str, releases: Sequence[str], rounds: int, target: float) -> Iterator[Target]:
    times = [one_round(releases) for _ in range(rounds)]
    plain, ours, again = map(statistics.median, zip(*times, strict=True))
    print("Each round, in seconds:", *(f"{t[1]:.1f} to {t[0]:.1f}." for t in times))
    text = f"{name}: {ours:.1f} s, pip {plain:.1f} s; times as fast"
    yield Target(text, plain / ours, least=target)
    yield Target(f"{name}, built already and with no network; seconds", again, most=2)


def shared() -> Iterator[Target]:
    with new_site() as site:
        _, images = site.build(["2.5.0", "2.5.1"])
        (newer,) = (i for i in daemon().df()["Images"] if images[1] in (i["RepoTags"] or ()))
    whole, own = newer["Size"], newer["Size"] - newer["SharedSize"]
    text = f"torch 2.5.1 beside 2.5.0: {own / 1e9:.2f} of {whole / 1e9:.2f} GB; share"
    yield Target(text, own / whole, most=0.4)


PARTS = {
    "one": beside_pip("torch 1.6.0", EIGHT[-1:], 5, 1.7),
    "eight": beside_pip("torch 1.1 to 1.6", EIGHT, 1, 2),
    "shared": shared(),
}

if __name__ == "__main__":
    sys.exit(conclude(target for name in sys.argv[1:] or PARTS for target in PARTS[name]))
