"""The torch, CUDA and Python that a project's own tool would install, and where files differ."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args, get_type_hints

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from runner.model.errors import BadInput
from runner.model.stack import Build, StackRequest
from runner.model.versions import agree, allows, is_within, numbers, truncate
from runner.stacks.builds import catalogue
from runner.stacks.environments.listing import applies
from runner.stacks.locking.pip_rules import DOMAIN_LIBRARIES
from runner.stacks.project.packages import ProjectRequirement, ProjectRequirements
from runner.stacks.project.statements import (
    NO_CUDA,
    CudaStatement,
    StackChoice,
    TorchStatement,
    cuda_in,
    pin_in_address,
)

PYTHONS = [f"3.{minor}" for minor in range(5, 20)]
_USUAL_PYTHON = "3.11"
_KINDS = get_args(get_type_hints(CudaStatement)["kind"])


def choose(
    own: ProjectRequirements, others: Sequence[ProjectRequirements], cuda: str | None
) -> None:
    """Fills in `own.choice`. A pin in another file counts where `own` leaves room for it."""
    choice = own.choice
    _choose_python(own, others)
    pythons = _minors(choice.python)
    python = _USUAL_PYTHON if _USUAL_PYTHON in pythons else pythons[0]
    mine = _asked_by(own, python, cuda, choice)
    theirs = [a for each in others if (a := _asked_by(each, python, cuda, StackChoice()))]
    pins = (each for each in theirs if _is_pin(each) and _fit_together(each, mine))
    asked = mine if mine and _is_pin(mine) else next(pins, None) or mine or next(iter(theirs), None)
    if asked and not choice.is_ambiguous:
        alike = [each for each in (asked, mine, *theirs) if each and _fit_together(each, asked)]
        asked = replace(asked, cuda=next((each.cuda for each in alike if each.cuda), None))
        _choose_release(asked, own)
        choice.notes += _disagreements(choice, [each for each in (mine, *theirs) if each])


def _minors(specifier: str | None) -> list[str]:
    return [python for python in PYTHONS if allows(specifier, python)] or PYTHONS


def _choose_python(own: ProjectRequirements, others: Sequence[ProjectRequirements]) -> None:
    stating, allowed = [each for each in (own, *others) if each.python], _minors(own.python)
    stating.sort(key=lambda each: ".python-version" not in each.python_origin)
    exact = (e for e in stating if len(_minors(e.python)) == 1 and _minors(e.python)[0] in allowed)
    best = next(exact, None) or (own if own.python else next(iter(stating), None))
    if best is None:
        return
    choice, minors = own.choice, _minors(best.python)
    choice.python = f"=={minors[0]}.*" if len(minors) == 1 else best.python
    choice.origins["python"] = best.python_origin
    for each in (each for each in stating if not {*minors} & {*_minors(each.python)}):
        choice.notes.append(
            f"{each.python_origin} disagrees: it asks for Python {_plain(each.python)}. This takes "
            f"{_plain(best.python)}, from {best.python_origin}. --python chooses another."
        )


def _plain(specifier: str | None) -> str:
    return (specifier or "").removeprefix("==").removesuffix(".*")


def _asked_by(
    files: ProjectRequirements, python: str, cuda: str | None, choice: StackChoice
) -> TorchStatement | None:
    """One file's torch on Linux."""
    ways = [each for each in files.torches if applies(each.marker, python)]
    covered = {each.extra for each in ways if not each.is_fallback}
    ways = [each for each in ways if not (each.is_fallback and each.extra in covered)]
    locked = [each for each in files.locked_torches if applies(each.marker, python)]
    asked = _one_of(ways or _in_lines(files, python) or locked, cuda, choice)
    if asked is None:
        return None
    asked = replace(asked, cuda=asked.cuda or _cuda_of(files, python, choice))
    alike = [each for each in locked if _cuda(each) == _cuda(asked)] or locked
    if not alike:
        return asked
    pin = max(alike, key=lambda each: (_cuda(each) != NO_CUDA, numbers(each.specifier[2:])))
    if pin.specifier[2:] in _specifier(asked):
        return replace(pin, cuda=pin.cuda or asked.cuda)
    choice.notes.append(
        f"{pin.origin} is out of date: it has torch {_plain(pin.specifier)}, and {asked.origin} "
        f"asks for torch{asked.specifier}."
    )
    return asked


def _cuda(statement: TorchStatement) -> str | None:
    return statement.cuda.cuda if statement.cuda else None


def _one_of(
    ways: Sequence[TorchStatement], cuda: str | None, choice: StackChoice
) -> TorchStatement | None:
    """The one with that CUDA, or that needs no extra, or the only one for CUDA."""
    for_cuda = [each for each in ways if _cuda(each) != NO_CUDA]
    named = [each for each in for_cuda if cuda and is_within(_cuda(each) or "", cuda)]
    fitting = named or [each for each in for_cuda if not each.extra] or for_cuda or list(ways)
    offered = dict.fromkeys(f"{e.extra or e.origin} (CUDA {_cuda(e)})" for e in for_cuda if e.cuda)
    if not fitting:
        return None
    if len({_cuda(each) for each in fitting}) > 1 and not cuda:
        choice.is_ambiguous = True
        choice.why_open = (
            f"{fitting[0].origin} offers several builds of torch: {', '.join(offered)}. "
            "Choose one with --cuda."
        )
    elif offered and not (fitting[0].cuda or cuda):
        choice.notes.append(f"--cuda chooses one of its other builds: {', '.join(offered)}.")
    elif fitting[0].extra:
        choice.notes.append(f"torch comes only with `{fitting[0].extra}`, in {fitting[0].origin}.")
    return max(fitting, key=lambda each: numbers(each.specifier.lstrip("=")))


def _lines(files: ProjectRequirements, python: str, *names: str) -> list[ProjectRequirement]:
    lines = (each for each in files.packages + files.constraints if each.name in names)
    return [each for each in lines if applies(Requirement(each.text).marker, python)]


def _limits(line: ProjectRequirement) -> list[str]:
    """Without the tag of a build, which no release in the catalogue has."""
    if line.is_link:
        return list(filter(None, [pin_in_address(line.text)]))
    return [str(each).partition("+")[0] for each in Requirement(line.text).specifier]


def _in_lines(files: ProjectRequirements, python: str) -> list[TorchStatement]:
    lines = _lines(files, python, "torch", "pytorch")
    deciding = sorted(lines, key=lambda each: not any("==" in limit for limit in _limits(each)))
    deciding += _lines(files, python, *DOMAIN_LIBRARIES)
    specifier = ",".join(dict.fromkeys(limit for each in lines for limit in _limits(each)))
    deciding.sort(key=lambda each: not _limits(each))
    return [TorchStatement(deciding[0].origin, specifier)] if deciding else []


def _cuda_of(files: ProjectRequirements, python: str, choice: StackChoice) -> CudaStatement | None:
    lines = _lines(files, python, "torch", *DOMAIN_LIBRARIES)
    lines.sort(key=lambda each: each.name != "torch")
    found = [CudaStatement(c, e.origin, "build") for e in lines if (c := cuda_in(e.text))]
    for line in files.packages + files.constraints:
        if runtime := re.match(r"nvidia[-_]cuda[-_]runtime[\w-]*==(\d+\.\d)", line.text):
            found += [CudaStatement(runtime[1], line.origin, "library")] * (
                not files.locked_torches
            )
    of_conda = [each for each in files.cudas if each.kind in ("library", "toolkit")]
    found += [each for each in files.cudas if files.has_condas_torch or each not in of_conda]
    if of_conda and not found and not files.has_condas_torch and of_conda[0].cuda != NO_CUDA:
        choice.notes.append(
            f"The CUDA {of_conda[0].cuda} of {of_conda[0].origin} is not torch's, since that comes "
            "from pip and brings its own."
        )

    def rank(each: CudaStatement) -> tuple[int, str]:
        """Of several indexes, pip takes the build whose tag is the last as text."""
        return -_KINDS.index(each.kind), each.cuda.replace(NO_CUDA, "") * ("index" in each.kind)

    return max(found, key=rank, default=None)


def _specifier(asked: TorchStatement) -> SpecifierSet:
    try:
        return SpecifierSet(asked.specifier, prereleases=True)
    except InvalidSpecifier:
        raise BadInput(f"{asked.origin}: torch{asked.specifier[:80]} is no version.") from None


def _builds(asked: TorchStatement) -> list[Build]:
    allowed, wheels = _specifier(asked), catalogue.family_of(StackRequest(framework="torch"))
    return [b for b in wheels if b.version in allowed or truncate(b.version, 3) in allowed]


def _is_pin(asked: TorchStatement) -> bool:
    return bool(re.search(r"==\d+\.\d", asked.specifier))


def _fit_together(one: TorchStatement, other: TorchStatement | None) -> bool:
    if other is None or other.specifier in ("", one.specifier) or not one.specifier:
        return True
    # A release that the catalogue lacks is known only by its pin.
    pins = re.findall(r"==([\d.]*\d)(?![\d.])", f"{one.specifier},{other.specifier}")
    releases = [*pins, *(build.version for build in _builds(one))]
    return any(each in _specifier(one) and each in _specifier(other) for each in releases)


def _choose_release(asked: TorchStatement, own: ProjectRequirements) -> None:
    choice, stated = own.choice, re.search(r"[=~>]=(\d+(?:\.\d+){0,2})", asked.specifier)
    builds = allowed = _builds(asked)
    has_cuda = asked.cuda and asked.cuda.cuda != NO_CUDA
    for fitting in _narrowings(allowed, asked, own):
        builds = [each for each in builds if each in fitting] or builds
    is_limited = asked.specifier or {b.version for b in builds} != {b.version for b in allowed}
    releases = sorted({truncate(build.version, 3) for build in builds}, key=Version)
    choice.cuda = asked.cuda if has_cuda else None
    if asked.cuda and not has_cuda:
        choice.notes.append(f"{asked.cuda.origin} asks for torch without CUDA. A stack's has it.")
    if not (is_limited and (releases or stated)):
        lacks = "no known release of torch" if is_limited else "any release of torch"
        choice.why_open = f"{asked.origin} allows {lacks}."
        return
    choice.origins["torch"] = asked.origin
    choice.torch = releases[-1] if releases else stated and stated[1]
    choice.oldest = stated[1] if stated else releases[0]
    if not releases and not _is_pin(asked):
        choice.notes.append(f"No known release fits torch{asked.specifier}, of {asked.origin}.")
    elif len({truncate(release, 2) for release in releases}) > 1:
        choice.notes.append(
            f"{asked.origin} allows torch {releases[0]} to {releases[-1]}. This takes the newest, "
            "though another package may hold an install back. --torch names another."
        )
    if choice.cuda and choice.cuda.kind == "extra index":
        own_builds = [b for b in builds if truncate(b.version, 3) == choice.torch]
        if own_builds and choice.cuda.cuda not in {build.cuda for build in own_builds}:
            choice.notes.append(
                f"{choice.cuda.origin} has no torch {choice.torch}, so pip would take PyPI's."
            )
            choice.cuda = None


def _narrowings(
    builds: Sequence[Build], asked: TorchStatement, own: ProjectRequirements
) -> Iterator[list[Build]]:
    """Those that fit each of the project's other wishes."""
    pythons = _minors(own.choice.python)
    for line in _lines(own, pythons[0] if len(pythons) == 1 else _USUAL_PYTHON, *DOMAIN_LIBRARIES):
        allowed = SpecifierSet(",".join(_limits(line)), prereleases=True)
        if allowed:
            yield [b for b in builds if (v := getattr(b, str(line.name))) and v in allowed]
    if asked.cuda and asked.cuda.kind != "extra index":
        yield [each for each in builds if agree(each.cuda or "0", asked.cuda.cuda)]
    if asked.specifier or asked.cuda:
        yield [each for each in builds if {*each.pythons} & {*pythons}]


def _disagreements(choice: StackChoice, statements: Sequence[TorchStatement]) -> Iterator[str]:
    for each in statements if choice.torch else ():
        release = TorchStatement("", f"=={choice.torch}")
        if each.origin != choice.origins["torch"] and not _fit_together(each, release):
            yield (
                f"{each.origin} disagrees: it asks for torch {_plain(each.specifier)}. This takes "
                f"{choice.torch}, from {choice.origins['torch']}. --torch chooses another."
            )
        elif each.cuda and choice.cuda and not agree(each.cuda.cuda, choice.cuda.cuda):
            yield (
                f"{each.cuda.origin} disagrees: it asks for CUDA {each.cuda.cuda}. This takes "
                f"{choice.cuda.cuda}, from {choice.cuda.origin}. --cuda chooses another."
            )
