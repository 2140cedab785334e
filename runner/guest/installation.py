"""Looking for faults of an installed environment: shadowed, overwritten and mismatched files."""

import contextlib
import json
import mmap
import os
import re
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Sequence, Set, Tuple

from . import distributions
from .distributions import Distribution
from .fatbin import sections

Json = Dict[str, Any]

_CUDA_LIBRARY = re.compile(r"(^|/)lib(cu[a-z]|nv[a-zA-Z]|nccl)[^/]*\.so[.\d]*$")
_MARK = "cudamatrix-import "
# Each extension is loaded in a fork, since one that does not fit may crash.
_IMPORT = """
import ctypes, json, os, sys
def say(**facts):
    print("\\n%s" + json.dumps(facts), flush=True)
import torch
say(has_cuda=bool(torch.version.cuda), torch_file=torch.__file__)
for path in sys.argv[1:]:
    if not os.fork():
        try:
            ctypes.CDLL(path)
        except OSError as error:
            say(**{path: str(error)})
        os._exit(0)
    os.wait()
torch.backends.cudnn.version()
"""
_OF_TORCH = re.compile(r"undefined symbol: _Z\w*?(2at|3c10|5torch|6caffe2)|lib(torch|c10)\w*\.so: ")
# The dynamic linker names each file that it tries, and ends a search with an empty line.
_LOADED = re.compile(r"trying file=(.*)\n\s*\d+:\s*\n|calling init: (.*)")


def examine(framework: Optional[str]) -> Json:
    installed = distributions.all_in(distributions.site_folders())
    extensions = dict(_extensions(installed))
    facts, loaded = _import_torch(list(extensions)) if framework == "torch" else ({}, set())
    errors = {path: facts.pop(path) for path in extensions if path in facts}
    return dict(
        facts,
        shadowed=list(_shadowed(installed, loaded)),
        changed=list(_changed(installed)),
        extensions=[
            {"package": extensions[path], "file": path, "error": error}
            for path, error in errors.items()
            if _OF_TORCH.search(error)
        ],
    )


def _import_torch(extensions: Sequence[str]) -> Tuple[Json, Set[str]]:
    """With the files that were loaded, which an import that fails leaves no other trace of."""
    done = subprocess.run(
        [sys.executable, "-c", _IMPORT % _MARK, *extensions],
        env=dict(os.environ, LD_DEBUG="libs"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    facts: Json = {}
    for line in os.fsdecode(done.stdout).splitlines():
        facts.update(json.loads(line[len(_MARK) :]) if line.startswith(_MARK) else {})
    found = _LOADED.findall(os.fsdecode(done.stderr))
    return facts, {os.path.realpath(tried or begun) for tried, begun in found}


def _shadowed(installed: Sequence[Distribution], loaded: Set[str]) -> Iterator[Json]:
    own = {
        os.path.basename(name): (each.name, os.path.realpath(str(each.path.parent / name)))
        for each in installed
        for name in filter(_CUDA_LIBRARY.search, each.files())
    }
    for name, (package, path) in sorted(own.items()):
        for variable, entry, other in _ahead_of(name):
            real = os.path.realpath(other)
            if real == path:
                break
            if real in loaded or path not in loaded:
                place = {"variable": variable, "entry": entry, "other": other}
                yield dict(place, name=name, package=package, own=path, was_loaded=real in loaded)


def _ahead_of(name: str) -> Iterator[Tuple[str, str, str]]:
    """Each variable and entry of it that offers a library of this name, with the file."""
    for entry in re.split("[: ]", os.environ.get("LD_PRELOAD", "")):
        if os.path.isfile(entry) and os.path.basename(os.path.realpath(entry)).startswith(name):
            yield "LD_PRELOAD", entry, entry
    for entry in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        if os.path.isfile(os.path.join(entry, name)):
            yield "LD_LIBRARY_PATH", entry, os.path.join(entry, name)


def _changed(installed: Sequence[Distribution]) -> Iterator[Json]:
    claims: Dict[Path, Dict[str, Tuple[str, str]]] = {}
    for each in installed:
        # Conda and Debian rewrite files after the list has been made.
        for name, sha256, size in each.record() if each.installer in ("pip", "uv") else ():
            if sha256 and re.search(r"\.(py|so[.\d]*)$", name):
                claims.setdefault(each.path.parent / name, {})[each.name] = sha256, size
    wrong: Dict[str, List[Tuple[Path, Optional[str]]]] = {}
    for path, by_package in claims.items():
        fitting = _fitting(path, by_package)
        # Several packages bring the same marker of a namespace, or a folder of tests.
        is_harmless = len(by_package) > 1 and path.suffix == ".py"
        for package in set() if is_harmless else by_package.keys() - fitting:
            wrong.setdefault(package, []).append((path, min(fitting, default=None)))
    for package, files in sorted(wrong.items()):
        path, other = files[0]
        yield {"package": package, "file": str(path), "files": len(files), "overwritten_by": other}


def _fitting(path: Path, claims: Dict[str, Tuple[str, str]]) -> Set[str]:
    """The packages whose file this is. Hashing takes long, so the size decides where it can."""
    with contextlib.suppress(OSError):
        size = str(path.stat().st_size)
        hashes = {name: sha256 for name, (sha256, own) in claims.items() if own in (size, "")}
        if len(set(hashes.values())) < 2:
            return set(hashes)
        found = distributions.sha256_of(path)
        return {name for name, sha256 in hashes.items() if sha256 == found}
    return set()


def _extensions(installed: Sequence[Distribution]) -> Iterator[Tuple[str, str]]:
    """Each library that was linked against torch, with its package."""
    for each in installed:
        if not re.match("torch$|nvidia-|triton", each.name):
            for path in (each.path.parent / name for name in each.files() if name.endswith(".so")):
                if _needs_torch(path):
                    yield str(path), each.name


def _needs_torch(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, struct.error), path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return any(
            content.find(name, start, end) >= 0
            for start, end in sections(content, b".dynstr")
            for name in (b"\0libc10.so\0", b"\0libtorch.so\0")
        )
    return False
