"""Whether a trial died for lack of something that the user can give it. That is no failure."""

import re
from dataclasses import dataclass
from typing import Literal

from runner.diagnosis.causes import cause_of_line
from runner.diagnosis.log import read_log, without_source
from runner.guest.workspace import PROJECT, TREE
from runner.model.failure import Failure


@dataclass(frozen=True)
class MissingResource:
    kind: Literal[
        "network",
        "file",
        "download",
        "writing",
        "system",
        "git",
        "link",
        "input",
        "compiler",
        "nvcc",
        "limit",
        "fixture",
        "variable",
    ]
    name: str = ""
    """A file by its path from the trial's own folder, if it lies there."""


_NETWORK = re.compile(
    r"(?i)name or service not known|failure in name resolution|network is unreachable"
    r"|no address associated with hostname|(could not|unable to) resolve host|failed to resolve"
    r"|urlopen error|certificate_verify_failed|couldn't connect to '?https?:|ProxyError"
)
_QUOTED = r"""b?['"](.+?)['"]"""
_FILE = re.compile(
    rf"No such file or directory: {_QUOTED}"
    rf"|File (?:b?['\"])?(.+?)['\"]? does not exist"
    rf"|(?:IO|OS|FileNotFound)Error: ['\"]?(\S+?)['\"]? (?:not found|does not exist)"
    rf"|name = {_QUOTED}, errno = 2,"
    rf"|(?:Found 0 files in subfolders of|Couldn't find any class folder in):? (\S*[^\s.])"
    rf"|: ['\"]?([^:'\"]+)['\"]?: No such file or directory$"
    r"|(?:Dataset not found|FileNotFoundError)(?!.*(?:or directory|File .+ does not))()"
)
_IN_OWN_WORDS = re.compile(
    r"(?i)^(?!\w*(Import|Attribute|Key)Error).*"
    r"\b(data(sets?)?(?! type)|dir(ectory)?|folder|file|path)\b"
    r".{0,120}\b(not found|(does not|doesn't|not) exist)|\bno checkpoint found"
)
_ASSERTED = re.compile(r"assert .*\.(exists|is_?dir|is_?file)\(.*\n(.*\^\n)?AssertionError.*\s*$")
_BY_KIND = {
    MissingResource("download"): re.compile(r"Resource \S+ not found|\[E050\] Can't find model"),
    MissingResource("git"): re.compile(r"(?i)not a git repository|InvalidGitRepositoryError"),
    MissingResource("input"): re.compile(r"EOFError: EOF when reading a line|\bBdbQuit\b"),
    MissingResource("link"): re.compile(r"Cannot call rmtree on a symbolic link"),
    # Native code, such as that of torch.save, words this in its own way.
    MissingResource("writing"): re.compile(
        r"Read-only file system|write a readonly database|RuntimeError: File .+ cannot be opened"
    ),
}
# torch wraps these in exceptions of its own, so they may stand on any of the last lines.
_OF_THE_MACHINE = {
    MissingResource("nvcc"): re.compile(
        r"CUDA_HOME environment variable is not set|nvcc'?: (command )?not found"
        r"|No such file or directory: '\S*nvcc'|fatal error: cuda\w*\.h: No such file"
    ),
    MissingResource("compiler"): re.compile(
        r"Failed to find C compiler|No working C\+\+ compiler|InvalidCxxCompiler|Ninja is required"
        r"|fatal error: (Python|omp|stdlib)\.h: No such file|cannot find -lcuda\b"
        r"|No such file or directory: '(\S*/)?(gcc|g\+\+|cc|c\+\+|clang)'"
        r"|\b(gcc|g\+\+|cc|c\+\+): (command )?not found|Command '\['which', 'c\+\+'\]'"
    ),
    MissingResource("limit"): re.compile(
        r"Too many open files|received 0 items of ancdata|can't start new thread"
        r"|Thread creation failed: Resource temporarily"
    ),
}
_VARIABLE = re.compile(r"raise KeyError\(key\)( from None)?\n(.*\^\n)?KeyError: '(\w+)'")
_FIXTURE = re.compile(r"fixture '(\w+)' not found")
_WRITING = re.compile(rf"(?:Read-only file system|Permission denied): {_QUOTED}")
_LIBRARY = re.compile(r"\b(lib[\w+-]+\.so[.\d]*): cannot open shared object file")
_OF_THE_STACK = re.compile(r"-packages/|^/(proc|sys|dev)/|/cudamatrix-[^/]+/[^/]+/tmp/")
_OF_THE_FRAMEWORK = re.compile(r"lib(cu(?!rl|ps)|nv|nccl|torch|c10|caffe2|mkl|python)")
_TRIALS_FOLDER = re.compile(rf"^.*/cudamatrix-[^/]+/(?:{TREE}/{PROJECT}|[^/]+/work)/")
_TRIALS_HOME = re.compile(rf"^.*/cudamatrix-[^/]+/{TREE}/home/")


def missing_resource(failure: Failure, log: str) -> MissingResource | None:
    if failure.cause in ("python_error", "unknown", "shm", "crash"):
        end = "" if failure.cause == "unknown" and cause_of_line(failure.line) else log[-6000:]
        if lacked := _of_the_machine(failure, end):
            return lacked
    if failure.cause not in ("python_error", "unknown"):
        return None
    lines = [failure.line, *read_log(log).chain]
    if any(map(_NETWORK.search, lines)):
        return MissingResource("network")
    if library := _LIBRARY.search(failure.line):
        return (
            None if _OF_THE_FRAMEWORK.match(library[1]) else MissingResource("system", library[1])
        )
    found = _WRITING.search(failure.line) or _FILE.search(failure.line)
    if not found:
        return _in_other_words(failure, log[-2500:])
    if _OF_THE_STACK.search(name := found[found.lastindex or 0]):
        return None
    if "in _execute_child" in log[-2000:] and "/" not in name:
        return MissingResource("system", name)
    name = _TRIALS_HOME.sub("~/", _TRIALS_FOLDER.sub("", name))
    return MissingResource("writing" if found.re is _WRITING else "file", name)


def _of_the_machine(failure: Failure, end: str) -> MissingResource | None:
    if fixture := _FIXTURE.search(failure.line):
        return MissingResource("fixture", fixture[1])
    if (variable := _VARIABLE.search(end)) and variable[3] in failure.line:
        return MissingResource("variable", variable[3])
    said = f"{failure.line}\n{_last_error(end)}"
    return next(
        (lacking for lacking, pattern in _OF_THE_MACHINE.items() if pattern.search(said)), None
    )


def _last_error(log: str) -> str:
    """The last chain of exceptions with their whole messages, and a compiler's own errors."""
    said, chain = without_source(log), read_log(log).chain
    compilers = re.findall(r"(?m)^.*(?:fatal error: |ld: cannot find ).*", said) if chain else []
    return "\n".join([*compilers, said[said.rfind(chain[0]) :] if chain else said[-300:]])


def _in_other_words(failure: Failure, end: str) -> MissingResource | None:
    if cause_of_line(failure.line):
        return None
    # These say what is wrong on another line than the one that they end with.
    is_vague = re.match(r"Exit code|LookupError|\S*(CalledProcess|Git\w*)Error", failure.line)
    for lacking, pattern in _BY_KIND.items():
        if pattern.search(end if is_vague else failure.line):
            return lacking
    return (
        MissingResource("file")
        if _IN_OWN_WORDS.search(failure.line) or _ASSERTED.search(end)
        else None
    )
