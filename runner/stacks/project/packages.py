"""What a project's files ask for, and what of that goes into a stack."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from runner.guest.install import without_login
from runner.model.errors import BadInput
from runner.model.requirement import is_plain_address, plain_requirement, without_variables
from runner.model.secrets import without_secrets
from runner.model.stack import Framework, StackRequest
from runner.model.versions import numbers
from runner.stacks.builds.catalogue import framework_of
from runner.stacks.indexes.sources import ProjectSources
from runner.stacks.locking.pip_rules import DOMAIN_LIBRARIES, by_name
from runner.stacks.project.statements import CudaStatement, StackChoice, TorchStatement, cuda_in

# What `pip freeze` picks up on Ubuntu, Windows and Anaconda, and no index has for Linux.
_NOT_INSTALLABLE = re.compile(
    r"pkg-resources|(pypi|py)win32|pywinpty|wincertstore|win-inet-pton|appnope|pip"
    r"|mkl-(fft|random|service)|conda(-.*)?|anaconda-.*|python-apt|distro-info"
)
_COMES_WITH_TORCH = re.compile(
    r"torchvision|torchaudio|triton|nvidia-(?!dali).*-cu1\d|cuda-(toolkit|bindings)"
    r"|nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cuf(ft|ile)|curand|cusolver|cusparse|nvjitlink|nvtx)"
)
_TIED_TEXT = re.compile(r"(?i)torchtext==0\.([89]|1\d)")  # each of these takes one torch only
_FOLLOWS_TORCH = ("sympy", "mpmath", "typing-extensions")
_UNPINNED = {*DOMAIN_LIBRARIES, "torchtext"}
MOST_PACKAGES = 2000
_TORCHS_INDEX = "download.pytorch.org"
_TORCHS_MIRROR = re.compile(r"(?i)pytorch[\w/.-]*/(cu\d+|cpu)/?(torch_stable\.html)?$")


@dataclass(frozen=True)
class ProjectRequirement:
    text: str
    origin: str
    """The file and line."""
    name: str | None
    """None for an address that does not say which package it holds."""
    is_link: bool = False

    @property
    def framework(self) -> Framework | None:
        return "torch" if self.name == "pytorch" else framework_of(self.name or "")


@dataclass
class ProjectRequirements:
    packages: list[ProjectRequirement] = field(default_factory=list)
    constraints: list[ProjectRequirement] = field(default_factory=list)
    local: dict[Path, str] = field(default_factory=dict)
    """Packages among the project's own files, and where each is asked for."""
    python: str | None = None
    """A version specifier."""
    python_origin: str = ""
    cudas: list[CudaStatement] = field(default_factory=list)
    torches: list[TorchStatement] = field(default_factory=list)
    """Where the lines for torch among `packages` do not say it all."""
    locked_torches: list[TorchStatement] = field(default_factory=list)
    has_condas_torch: bool = False
    choice: StackChoice = field(default_factory=StackChoice)
    sources: ProjectSources = field(default_factory=ProjectSources)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """By reason."""

    def leave_out(self, what: str, why: str) -> None:
        self.left_out.setdefault(why, []).append(what)

    def add(
        self, text: str, origin: str, *, is_constraint: bool = False, written: str | None = None
    ) -> None:
        requirement = parse(text, origin)
        name = canonicalize_name(requirement.name)
        if name == "sklearn":  # an empty package for that one, whose later releases refuse to build
            self.add("scikit-learn", origin, is_constraint=is_constraint)
        elif name == "python":
            if requirement.specifier:
                self.python, self.python_origin = str(requirement.specifier), origin
        elif not is_installable(name):
            self.leave_out(name, "part of another system")
        elif requirement.url:
            self.add_link(requirement.url, origin, requirement, written)
        else:
            requirements = self.constraints if is_constraint else self.packages
            _append(requirements, ProjectRequirement(str(requirement), origin, name))

    def add_link(
        self, url: str, origin: str, named: Requirement | None, written: str | None = None
    ) -> None:
        """`written` is the address before its variables were filled in, if it has any."""
        shown = f"{origin}: {without_secrets(written or url)[:200]!r}"
        forms = (without_secrets(url), without_secrets(without_variables(written or url)))
        if not (re.fullmatch("[!-~]+", url) and all(map(is_plain_address, forms))):
            raise BadInput(
                f"{shown} cannot be fetched. Give an https address, or one that starts with "
                "git+https:// or git+ssh://."
            )
        filled = self.sources.keep_login(url)
        if written and filled != url:
            written = without_login(written)
        url = written if written and "${" in written else filled
        if _holds_secret(url):
            raise BadInput(
                f"{shown} holds a secret, which would be written into the lock. Export the "
                "secret as a variable, and write ${TOKEN} in its place."
            )
        if url != filled:
            self.sources.addresses.filled[url] = filled
        if named:
            named.url = url
        name = canonicalize_name(named.name) if named else None
        _append(self.packages, ProjectRequirement(str(named or url), origin, name, is_link=True))

    def add_index(self, kind: str, url: str, origin: str, *, is_first: bool = False) -> None:
        """`is_first` says that an extra index is preferred to the usual one."""
        is_torchs = urlsplit(url).hostname == _TORCHS_INDEX or _TORCHS_MIRROR.search(url)
        if not is_torchs:  # each stack's torch is chosen by its own file
            self.sources.add(kind, url)
        elif cuda := cuda_in(urlsplit(url).path):
            is_only = is_first or kind == "index_url"
            self.cudas.append(CudaStatement(cuda, origin, "index" if is_only else "extra index"))

    def hold(self, locked: Iterable[ProjectRequirement]) -> None:
        """Keeps packages at a lock's versions, but for those that the project has moved on from."""
        asked = {each.name: Requirement(each.text) for each in self.packages if not each.is_link}
        linked = {each.name for each in self.packages if each.is_link}
        for line in locked:
            if line.is_link:
                self.packages = [*(e for e in self.packages if e.name != line.name), line]
                continue
            pins = [each.version.removesuffix(".*") for each in Requirement(line.text).specifier]
            allowed = asked[line.name].specifier if line.name in asked else SpecifierSet()
            if line.name not in linked and all(allowed.contains(pin, True) for pin in pins):
                _append(self.constraints, line)

    def overridden(self, framework: str | None) -> list[ProjectRequirement]:
        """The lines that the stack's own build takes the place of. An image's may be either."""
        frameworks = [framework] if framework else get_args(Framework)

        def is_the_stacks(line: ProjectRequirement) -> bool:
            is_torchs = _COMES_WITH_TORCH.fullmatch(line.name or "") or _TIED_TEXT.match(line.text)
            return line.framework in frameworks or bool(is_torchs and "torch" in frameworks)

        return list(filter(is_the_stacks, self.packages + self.constraints))

    def added_to(self, request: StackRequest) -> StackRequest:
        """The stack's own `pip` wins where both name a package."""
        overridden = set(self.overridden(request.framework))
        own = set(by_name(request.pip))
        kept = [r for r in self.packages if r not in overridden and r.name not in own]
        limits = [r for r in self.constraints if r not in overridden and r.name not in own]
        unpinned = {str(r.name) for r in self.packages if r in overridden} & _UNPINNED - own
        choice, pin = self.choice, numbers(self.choice.torch or "2")
        origins = dict(choice.origins)
        if choice.torch and request.version != choice.torch:
            kept, limits = (list(map(_loosened, lines)) for lines in (kept, limits))
            del origins["torch"]
        cuda = choice.cuda if request.version != "auto" else None
        return request.model_copy(
            update={
                "pip": (
                    *request.pip,
                    *sorted(unpinned | {r.text for r in kept if not r.is_link}),
                ),
                "links": tuple(sorted({line.text for line in kept if line.is_link})),
                "constraints": tuple(sorted({line.text for line in limits})),
                "origins": {line.text: line.origin for line in kept + limits},
                # Pins of that age have no wheels for a much later Python.
                "python_hint": choice.python
                or ("<3.8" if pin < (1, 8) else "<3.10" * (pin < (2,))),
                "cuda_hint": cuda and cuda.cuda,
                "hint_origins": origins | ({"cuda": cuda.origin} if cuda else {}),
            }
        )


def _loosened(line: ProjectRequirement) -> ProjectRequirement:
    """Another torch than the project's needs other releases of these."""
    if line.is_link or line.name not in _FOLLOWS_TORCH:
        return line
    at_least = re.sub(r"(?<=\w)==([\w.]*\w)(\.\*)?", r">=\1", line.text, count=1)
    return replace(line, text=at_least if line.name == "typing-extensions" else str(line.name))


def is_installable(name: str) -> bool:
    return not _NOT_INSTALLABLE.fullmatch(name)


def _append(requirements: list[ProjectRequirement], line: ProjectRequirement) -> None:
    if len(requirements) >= MOST_PACKAGES:
        raise BadInput(f"{line.origin}: this is past {MOST_PACKAGES:,} packages. List fewer.")
    requirements.append(line)


def _holds_secret(url: str) -> bool:
    plain = re.sub(r"(?<=ssh://)[\w.${}-]+(:\$\{\w+\})?@", "", url)  # ssh's user is none
    plain = "https://" * plain.startswith(("${", "git+${")) + plain
    return without_secrets(plain) != plain


def parse(text: str, origin: str) -> Requirement:
    # pip used to take `>=1.16.*`, and a local version after any operator.
    clean = re.sub(r"((?:[<>]=?|~=)\s*[\d.]+?)(\.\*|\+[\w.]+)", r"\1", text.strip())
    if requirement := plain_requirement(clean):
        return requirement
    raise BadInput(
        f"{origin}: {without_secrets(text.strip())[:200]!r} is not a requirement. "
        "Write one package a line, like scipy or numpy<1.20, and start a remark with #."
    )
