"""PyTorch's own wheel index, which has the CUDA builds that PyPI lacks."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import quote, unquote, urljoin, urlsplit

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from runner.guest.install import without_login
from runner.model.errors import StackUnavailable
from runner.model.versions import numbers
from runner.stacks.indexes.sources import Sources
from runner.stacks.indexes.web import Unreachable, Web

# The oldest is the guest code's limit.
PYTHONS = tuple(f"3.{minor}" for minor in range(6, 20))
_FOR_LINUX = re.compile(r"[\w.+-]+-(many)?linux\w*_x86_64[\w.]*\.whl")


@dataclass(frozen=True)
class IndexWheel:
    folder: str
    file_name: str
    sha256: str | None = None

    @property
    def project(self) -> str:
        return parse_wheel_filename(self.file_name)[0]

    @property
    def version(self) -> Version:
        """With the `+cuXXX` that most files have."""
        return parse_wheel_filename(self.file_name)[1]

    @property
    def release(self) -> str:
        return self.version.public

    def suits(self, python: str) -> bool:
        return installs_on(self.file_name, python)


def installs_on(file_name: str, python: str) -> bool:
    """Whether that wheel suits this CPython, such as 3.7, leaving the platform aside."""
    tags = parse_wheel_filename(file_name)[3]
    return any(Tag(tag.interpreter, tag.abi, "any") in _tags_of(python) for tag in tags)


@cache
def _tags_of(python: str) -> set[Tag]:
    version, abi = numbers(python), "cp" + python.replace(".", "")
    return {
        *cpython_tags(version, [abi, abi + "m"], ["any"]),
        *compatible_tags(version, abi, ["any"]),
    }


def folder_of(cuda: str) -> str:
    return "cu" + cuda.replace(".", "")


def expected_wheel(version: str, cuda: str, python: str) -> IndexWheel:
    """The name of a torch wheel that is not also on PyPI, by the conventions of its time."""
    release, folder = numbers(version), folder_of(cuda)
    local = f"+{folder}" if release >= (1, 2) else ""
    tag = "cp" + python.replace(".", "")
    abi = tag + "m" if numbers(python) < (3, 8) else tag
    if release >= (2, 7) or (release >= (2, 6) and cuda == "12.6"):
        platform = "manylinux_2_28"
    else:
        platform = "manylinux1" if release[:2] == (1, 2) else "linux"
    return IndexWheel(folder, f"torch-{version}{local}-{tag}-{abi}-{platform}_x86_64.whl")


def parse_page(page: str, page_url: str, folder: str) -> list[IndexWheel]:
    """The Linux wheels in `folder`. Pages also link to other builds with the very same names."""
    wheels = []
    for link in re.findall(r"""href\s*=\s*["']([^"']+)""", page):
        url = urlsplit(urljoin(page_url, html.unescape(link)))
        *_, parent, file_name = ["", *unquote(url.path).split("/")]
        if parent == folder and _FOR_LINUX.fullmatch(file_name):
            sha256 = re.fullmatch(r"sha256=([0-9a-f]{64})", url.fragment)
            wheel = IndexWheel(folder, file_name, sha256[1] if sha256 else None)
            with suppress(InvalidWheelFilename):
                is_for_cuda = re.fullmatch(r"(cu\d+)?", wheel.version.local or "")
                if is_for_cuda and any(map(wheel.suits, PYTHONS)):
                    wheels.append(wheel)
    return wheels


class TorchIndex:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._outage: Unreachable | None = None
        self._pages: dict[str, str | None] = {}

    def url(self, wheel: IndexWheel) -> str:
        return f"{self._sources.torch_index}/{wheel.folder}/{quote(wheel.file_name)}"

    def wheels(self, web: Web, project: str, cuda: str) -> Iterator[IndexWheel]:
        folder = folder_of(cuda)
        # The oldest folders have only the flat page, and a plain file server only a listing.
        for page in (f"{project}/", "torch_stable.html", ""):
            url = f"{self._sources.torch_index}/{folder}/{page}"
            listed = parse_page(self._read(web, url) or "", url, folder)
            yield from (wheel for wheel in listed if wheel.project == project)

    def find(
        self, web: Web, project: str, release: str, cuda: str, python: str
    ) -> IndexWheel | None:
        wheels = self.wheels(web, project, cuda)
        return next((w for w in wheels if w.release == release and w.suits(python)), None)

    def torch(self, web: Web, release: str, cuda: str, python: str) -> IndexWheel:
        if listed := self.find(web, "torch", release, cuda, python):
            return listed
        wheel = expected_wheel(release, cuda, python)
        with web.get(self.url(wheel)) as reply:
            if reply.ok:
                return wheel
        raise StackUnavailable(
            f"{without_login(self._sources.torch_index)} has no {wheel.folder}/{wheel.file_name} "
            f"(HTTP {reply.status_code}). CUDAMATRIX_TORCH_INDEX must name the folder that holds "
            f"{wheel.folder}/."
        )

    def _read(self, web: Web, url: str) -> str | None:
        if url in self._pages:
            return self._pages[url]
        if self._outage is None:  # one time-out is enough for all stacks
            try:
                return self._pages.setdefault(url, web.text(url))
            except Unreachable as error:
                self._outage = Unreachable(
                    f"PyTorch's wheel index has the CUDA builds that PyPI lacks, but {error} "
                    "Name a mirror in CUDAMATRIX_TORCH_INDEX."
                )
        raise self._outage
