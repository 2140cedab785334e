"""The folder, the variables and the command line that a trial starts with."""

import base64
import os
import shlex
import sys
from pathlib import Path
from typing import Any, Dict, List, Optional

from . import bytecode
from .distributions import site_folders
from .forking import Launch
from .overlays import Overlays
from .placeholders import Placeholders
from .watcher import FRAMEWORKS, PREFIX_VARIABLE
from .workspace import PtxCache, SavedInputs, Workspace, empty, remove

Json = Dict[str, Any]

IN_CONTAINER = "CUDAMATRIX_OWN_CONTAINER"
_PTX_CACHE_BYTES = 4 << 30
# Also read by any other Python that a command starts, however old.
_SITECUSTOMIZE = """import sys
if sys.version_info >= (3, 6):
    from %s.startup import start
    start()
"""
# Puts our sitecustomize back for a command such as `PYTHONPATH=. python train.py`.
_SHIM = """#!/bin/sh
PYTHONPATH=%s${PYTHONPATH:+:$PYTHONPATH} exec %s "$@"
"""
_SHIMS = {"python": "", "python3": "", "pip": " -m pip", "pip3": " -m pip"}


class TrialFolder:
    """Every trial has the same paths, since an import may remember them. They are emptied."""

    def __init__(self, home: Path) -> None:
        self._home, self.path = home, home / "trial"
        self.workspace, self.ptx_cache = Workspace(home), PtxCache(home)
        self.saved_inputs, self.overlays = SavedInputs(home), Overlays(home)
        self.notes, self.output = self.path / "notes", self.path / "output"
        self._frameworks = [
            os.path.join(site, name) for site in site_folders() for name in FRAMEWORKS
        ]
        self._before_any_trial = set(_in_containers_scratch())
        (home / "code/sitecustomize.py").write_text(_SITECUSTOMIZE % __package__)

    def prepare(self, spec: Json) -> Launch:
        work, python, set_up = self.path / "work", sys.executable, None
        if spec["workspace"]:
            self.workspace.restore()
            work, set_up = self.workspace.project, self.workspace.site_packages
        if spec["packages"] or (set_up and spec["packages"] is not None):
            python, set_up = str(self.overlays.python_with(spec["packages"], set_up)), None
        if spec["is_setup"]:
            overlay = Path(python).parents[1].glob("lib/python*/site-packages")
            self.workspace.add_environment(overlay if spec["packages"] else site_folders())
        if set_up or spec["is_setup"]:
            python = str(self.workspace.python)
        self.ptx_cache.restore()
        for path in (work / name for name in spec["replaced"]):
            if work.resolve() in path.resolve().parents:  # never through a link to a mount
                remove(path)
        _write_files(work, spec["files"])
        (self.path / "tmp").mkdir(parents=True)
        # `python` must mean the stack's own, also where it is only installed as `python3`.
        (self.path / "bin").mkdir()
        for name, more in _SHIMS.items():
            shim = self.path / "bin" / name
            words = shlex.quote(str(self._home / "code")), shlex.quote(python) + more
            shim.write_bytes(os.fsencode(_SHIM % words))
            shim.chmod(0o755)
        program, *arguments = spec["argv"]
        is_python = program in ("python", "python3")
        environment = self._environment(spec, work, python, set_up)
        environment.update(self._for_bytecode(python, environment))
        if not is_python:
            environment["CUDAMATRIX_IN_SHELL"] = "1"
        elif spec["fork_from"] and all(map(os.path.isabs, environment["PYTHONPATH"].split(":"))):
            environment["CUDAMATRIX_MAY_FORK"] = spec["fork_from"]
        has_own_hash_seed = {**os.environ, **spec["env"]}.get("PYTHONHASHSEED") is not None
        command = [python if is_python else program, *arguments]
        return Launch(command, work, environment, has_own_hash_seed)

    def add_placeholders(self, spec: Json, launch: Launch) -> Placeholders:
        return Placeholders(launch.work, spec["not_sent"], self.path / "written")

    def _environment(
        self, spec: Json, work: Path, python: str, set_up: Optional[Path]
    ) -> Dict[str, str]:
        merged = {
            "HOME": str(self.path),
            "CUDA_CACHE_PATH": str(self.ptx_cache.folder),
            "CUDA_CACHE_MAXSIZE": str(_PTX_CACHE_BYTES),
            "LANG": "C.UTF-8",
            **os.environ,
            **({"HOME": str(self.workspace.home)} if spec["workspace"] else {}),
            "PWD": str(work),
            "TMPDIR": str(self.path / "tmp"),
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": "utf-8",
            "CUDAMATRIX_SEED": str(spec["seed"]),
            "CUDAMATRIX_UNSEEDED": "1",
            "CUDAMATRIX_REPORT": str(self.notes),
            PREFIX_VARIABLE: self._prefix(spec, python),
            **spec["env"],
        }
        environment = {name: value for name, value in merged.items() if value is not None}
        environment.setdefault("PYTHONHASHSEED", str(spec["seed"]))
        pythons = [os.path.dirname(each) for each in (python, sys.executable)]
        for name, first in (
            ("PATH", [str(self.path / "bin"), *pythons]),
            # For programs such as torchrun, which start the stack's Python and not the set-up's.
            ("PYTHONPATH", [str(self._home / "code"), str(set_up or "")]),
        ):
            environment[name] = os.pathsep.join(filter(None, [*first, environment.get(name)]))
        return environment

    def _for_bytecode(self, python: str, environment: Dict[str, str]) -> Dict[str, str]:
        is_wanted = python == sys.executable and environment.get(bytecode.VARIABLE) != bytecode.OFF
        if not (is_wanted and bytecode.is_lacking(self._frameworks, environment)):
            return {}
        folder = self._home / "bytecode"
        # It is checked by its source's size and second, which two trials' own files can share.
        for home in (self._home, self._home.resolve()):
            remove(folder / home.relative_to("/"))
        return {bytecode.VARIABLE: str(folder)}

    def _prefix(self, spec: Json, python: str) -> Optional[str]:
        """The one that the command's Python must have, where that matters."""
        if spec["packages"] is None or spec["is_setup"]:
            return None
        return sys.prefix if python == sys.executable else str(Path(python).parents[1])

    def clear(self) -> None:
        empty(self.path, keeping=self.path / "work")
        for litter in set(_in_containers_scratch()) - self._before_any_trial:
            remove(litter)


def _write_files(folder: Path, files: Dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = folder / name
        if not path.exists():  # the set-up's version, or a mounted one, stays
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.urlsafe_b64decode(content))
            path.chmod(0o755)


def _in_containers_scratch() -> List[Path]:
    """Outside a container these folders are everyone's, and are left alone."""
    is_ours = os.getpid() == 1 and IN_CONTAINER in os.environ
    folders = ("/tmp", "/var/tmp", "/dev/shm") if is_ours else ()
    return [path for folder in folders for path in Path(folder).glob("*")]
