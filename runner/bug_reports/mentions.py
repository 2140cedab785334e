"""Every value that a clause states."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from runner.bug_reports.clauses import Clause
from runner.bug_reports.forms import FORMS, FORMS_IN_PATHS, Form, Rank
from runner.bug_reports.gpu_mentions import gpus_in
from runner.bug_reports.values import READERS, is_listed_torch, is_release
from runner.model.bug_report import NOT_BUILT, Claim, StatedValue
from runner.model.versions import is_within
from runner.stacks.builds import catalogue

_FLAGS = re.IGNORECASE | re.ASCII
_EXAMPLE = re.compile(
    r"[(\[](?:e\.?g\b|for example|such as|ex:|例如)[^()\[\]]{0,80}[)\]]|\be\.g\.,? \S+", _FLAGS
)
# Folders and environments are named for what they once held.
_PATH = re.compile(
    r"""(?<![^\s"'(=@:\[])(?:https?:/|~|\.{1,2}|[a-z]:|\$\w+)?(?:[/\\][^\s/\\"']*){2,}"""
    r"|(?<!\S)\S*(?:envs|-packages)[/\\]\S*|^\([\w.-]+\)|(?:activate|--name|\s-n) \S+",
    _FLAGS,
)
_PINNED = re.compile(r"==|^[-*•| ]*(?:\[\w+\] )?[\w ]{0,20}(?:[:=|]| v?\d)")
_INSTALLS = re.compile(r"\binstall\b|\bcollecting\b|\bdownloading\b", _FLAGS)
_NOT_INSTALLED = re.compile(
    r"(?:pip3?|conda) (?:uninstall|remove) |^(?:successfully uninstalled|uninstalling)"
    r"|found existing|no matching distribution|could not find a version|^# ?[!%]?(?:pip|conda)",
    _FLAGS,
)
_WAS_LEFT = re.compile(r"(?:from|instead of|rather than|than|previously|before) (?:\w+ )?$", _FLAGS)
_WINDOWS = re.compile(
    r"\bwin(?:dows)?(?:1[01]|7)\b|(?<!ing )\bwin(?:dows)? (?:1[01]|7)\b"
    r"|(?:on|os:?|microsoft) windows|\b[c-f]:\\\w|\bWDDM\b",
    _FLAGS,
)
_OPPOSITE: dict[Claim | None, Claim | None] = {"works": "fails", "fails": None, None: None}


@dataclass(frozen=True)
class Mention:
    """Values that were written as one, such as a release and its CUDA in `1.6.0+cu101`."""

    values: dict[str, str]
    rank: Rank
    clause: Clause
    claim: Claim | None
    doubt: str | None = None

    def said(self, name: str) -> StatedValue:
        return StatedValue(self.values[name], self.clause.line)


def mentions_in(clause: Clause) -> list[Mention]:
    text = "" if _NOT_INSTALLED.search(clause.text) else _EXAMPLE.sub(" ", clause.text)
    is_windows = _WINDOWS.search(text) and "WSL" not in text.upper()
    found = [Mention({"os": "Windows"}, Rank.HINT, clause, clause.claim)] if is_windows else []
    if re.search(r"\d|titan|jetson", text, _FLAGS):
        text = _PATH.sub(" ", _read_forms(FORMS_IN_PATHS, text, clause, found))
        for name, rank, start in gpus_in(text, clause.is_prose):
            found.append(_placed(Mention({"gpu": name}, rank, clause, clause.claim), text[:start]))
        _read_forms(FORMS, text, clause, found)
    return _with_cuda_tied(found)


def _read_forms(forms: Sequence[Form], text: str, clause: Clause, found: list[Mention]) -> str:
    """Adds to `found`, and returns the text that no form has taken."""
    lowered = text.lower()

    def take(match: re.Match[str]) -> str:
        found.extend(_mentions_of(match, form.rank, clause))
        return "; "

    for form in forms:
        if form.needs in lowered:
            text = form.regex.sub(take, text)
    return text


def _mentions_of(match: re.Match[str], rank: Rank, clause: Clause) -> Iterator[Mention]:
    groups = {name: text for name, text in match.groupdict().items() if text}
    blank = Mention({}, _rank_in(clause, rank), clause, clause.claim)
    values: dict[str, str] = {}
    for name, value in _values_in(groups):
        if name == "doubt":
            yield replace(blank, doubt=value)
        elif name in values:
            yield replace(blank, values={name: value})
        else:
            values[name] = value
    first = _placed(replace(blank, values=values), match.string[: match.start()])
    listed = re.findall(r"[\d.]+\d", groups.get("next_versions", "")) if "version" in values else []
    others = [version for version in listed if version[0] != "0" and is_release("torch", version)]
    if values:
        is_left = others and re.match(r" to | ?-+>", groups["next_versions"])
        yield _left_behind(first) if is_left else first
    for version in others:
        yield replace(blank, values={"framework": "torch", "version": version})


def _rank_in(clause: Clause, rank: Rank) -> Rank:
    if rank is Rank.PROSE and not clause.is_prose and _PINNED.search(clause.text):
        rank = Rank.LISTED
    # What was asked for need not be what is there.
    return Rank.PROSE if rank is Rank.LISTED and _INSTALLS.search(clause.text) else rank


def _values_in(groups: dict[str, str]) -> Iterator[tuple[str, str]]:
    if "unnamed" in groups and not is_listed_torch(groups["version"]):
        return
    for framework in {"torch", "mxnet", *NOT_BUILT} & set(groups):
        yield "framework", framework
        if version := groups.get("version"):
            is_real = is_release(framework, version)
            yield ("version", version) if is_real else ("doubt", f"no {framework} {version} exists")
    for group, text in groups.items():
        if group == "conda" and "cpu" in groups:
            continue
        if reader := READERS.get(group.removesuffix("_2")):
            name, read = reader
            if value := read(text.rstrip(".")):
                yield name, value
            elif name in ("cuda", "cuda_beside"):
                yield "doubt", f"no CUDA {text} exists"


def _left_behind(mention: Mention) -> Mention:
    return replace(mention, rank=Rank.HINT, claim=_OPPOSITE[mention.clause.claim])


def _placed(mention: Mention, before: str) -> Mention:
    """In "moving from A to B fixed it", the claim is about B."""
    if mention.clause.is_prose and _WAS_LEFT.search(before[-30:]) and " to " in mention.clause.text:
        return _left_behind(mention)
    return mention


def _with_cuda_tied(found: list[Mention]) -> list[Mention]:
    """A CUDA beside a release is its build's only where the wording or the command says so."""
    releases = [mention for mention in found if _is_buildable_release(mention)]
    for mention in list(found):
        values = mention.values
        if cuda := values.pop("cuda_if_built", None):
            _tie(cuda, mention, found)
        elif len(releases) == 1 and "version" not in values:
            if cuda := values.pop("cuda_beside", None) or values.pop("cuda", None):
                releases[0].values.setdefault("cuda", cuda)
            elif "loose_cuda" in values and _is_contrasted(mention, found):
                _tie(values.pop("loose_cuda"), releases[0], found)
        elif cuda := values.pop("cuda_beside", None):
            values["loose_cuda"] = cuda
    return found


def _is_buildable_release(mention: Mention) -> bool:
    return "version" in mention.values and mention.values["framework"] not in NOT_BUILT


def _is_contrasted(loose: Mention, found: Sequence[Mention]) -> bool:
    """conda picks the build by `cudatoolkit`; and beside the driver's CUDA, another is torch's."""
    text = loose.clause.text
    is_for_conda = re.search(r"torch==?\d.*cudatoolkit=|conda install.*cudatoolkit", text)
    follows_release = re.search(r"torch ?[\d.]+ cuda", text, _FLAGS)
    return bool(is_for_conda or (follows_release and any("driver_cuda" in m.values for m in found)))


def _tie(cuda: str, release: Mention, found: list[Mention]) -> None:
    version = release.values.get("version", "")
    wheels = (b for b in catalogue.builds() if b.framework == "torch" and b.source != "conda-forge")
    cudas = {build.cuda for build in wheels if is_within(build.version, version)}
    if cuda in cudas or not cudas:
        release.values.setdefault("cuda", cuda)
    else:
        found.append(replace(release, values={"loose_cuda": cuda}))
