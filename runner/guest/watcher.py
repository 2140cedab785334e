"""Seeding a process as it imports its libraries, and noting what it loads and sets."""

import contextlib
import json
import os
import random  # noqa: F401 (so that it can be seeded)
import sys
from types import ModuleType
from typing import Any, Callable, Dict, List, Optional, Tuple

from . import endings, loaded, process_state, seeds, switches, usage
from .endings import note

FRAMEWORKS = ("torch", "mxnet")
TRACE_VARIABLE, CHECKS_VARIABLE = "CUDAMATRIX_TRACE", "CUDAMATRIX_CHECKS"
"""Both hold options for the tracer. The second belongs to the workload, and not to a method."""
IMPORTS_VARIABLE = "CUDAMATRIX_NOTE_IMPORTS"
PREFIX_VARIABLE = "CUDAMATRIX_PREFIX"
CONFINED_VARIABLE = "CUDAMATRIX_CONFINED"
_PYTEST, _COMPILER = "_pytest.config", "torch._dynamo"
_GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"


def _is_in_another_prefix() -> bool:
    wanted = os.environ.get(PREFIX_VARIABLE)
    return wanted is not None and os.path.realpath(wanted) != os.path.realpath(sys.prefix)


class Watcher:
    """Sees a process's imports and the variables that it sets."""

    def __init__(self, framework: Optional[str]) -> None:
        self.framework = framework
        """The one that a template may import for later trials."""
        self.requested: List[str] = []
        self.on_prelude: Callable[[Dict[str, Any]], None] = lambda prelude: note(prelude=prelude)
        """Gets what the process had done by the time that it imported that framework."""
        self.is_template = False
        self.written: List[Tuple[str, Optional[str]]] = []
        self.seed: Optional[int] = None
        self._described: Dict[str, Dict[str, Any]] = {}
        self._after_compiler: List[Callable[[], None]] = []
        self._notes_imports = IMPORTS_VARIABLE in os.environ

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        switches.at_start()
        environ: Any = type(os.environ)
        plain_set, plain_delete = environ.__setitem__, environ.__delitem__

        def set_variable(mapping: Any, name: str, value: str) -> None:
            plain_set(mapping, name, value)
            self._on_write(os.fsdecode(name), os.fsdecode(value))

        def delete_variable(mapping: Any, name: str) -> None:
            plain_delete(mapping, name)
            self._on_write(os.fsdecode(name), None)

        environ.__setitem__, environ.__delitem__ = set_variable, delete_variable

    def begin_trial(self, is_command: bool) -> None:
        endings.begin(is_command)
        self.written.clear()
        # A worker that the script spawns must not repeat its parent's numbers.
        self.seed = int(os.environ["CUDAMATRIX_SEED"]) if is_command else None
        self.seed_all()
        self._note_gpus()
        if is_command and CONFINED_VARIABLE in os.environ:
            from .confinement import confine  # only then, since ctypes is slow to import

            note(confined=confine())
        if is_command and _is_in_another_prefix():
            note(other_python=sys.executable)
        for name in list(sys.modules):
            self._note_import(name)

    def _note_import(self, name: str) -> None:
        if self._notes_imports and "." not in name:
            note(imported=name)

    def seed_all(self) -> None:
        for name in seeds.MODULES:
            self._seed_module(name)

    def after_import(self, name: str) -> None:
        if name in seeds.MODULES:
            self._seed_module(name)
        if name in self._described:
            note(loaded=self._described[name])
        if name == "torch" and not self.is_template:
            switches.after_import(sys.modules[name])
            given = [os.environ.get(name) for name in (TRACE_VARIABLE, CHECKS_VARIABLE)]
            if any(given):
                from . import tracing  # only then, since every trial would pay for its import

                with contextlib.suppress(Exception):  # the host sees that no tracer ran
                    trace, checks = (json.loads(text or "{}") for text in given)
                    tracing.start(sys.modules[name], dict(trace, **checks), self._after_compiler)
        if name in FRAMEWORKS:
            usage.begin()
        for step in self._after_compiler if name == _COMPILER else ():
            step()

    def _seed_module(self, name: str) -> None:
        if self.seed is not None:
            seeds.seed_module(name, self.seed)

    def _on_write(self, name: str, value: Optional[str]) -> None:
        if self.framework:
            self.written.append((name, value))
        if name == _GPU_VARIABLE:
            self._note_gpus()

    def _note_gpus(self) -> None:
        note(visible_devices=[os.environ.get(n) for n in (_GPU_VARIABLE, "CUDA_DEVICE_ORDER")])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if self.framework:
            self.requested.append(name)
        self._note_import(name)
        if name not in seeds.MODULES and name not in (_PYTEST, _COMPILER):
            return None
        finders = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        if spec and type(spec.loader).__name__ == "SourceFileLoader":  # one for each module
            spec.loader.exec_module = self._watched(spec.loader.exec_module)
        return spec

    def _watched(self, execute: Callable[[ModuleType], None]) -> Callable[[ModuleType], None]:
        def execute_and_note(module: ModuleType) -> None:
            name, earlier = module.__name__, loaded.libraries()
            if name == self.framework:
                with contextlib.suppress(Exception):  # then no trial is forked
                    self._note_prelude()
            execute(module)
            if name in FRAMEWORKS:
                with contextlib.suppress(Exception):
                    self._described[name] = loaded.describe(module, earlier)
            if name == _PYTEST:  # a variable would also reach a Python that lacks the plug-in
                vars(module)["default_plugins"] += (__package__ + ".pytest_results",)
            self.after_import(name)

        return execute_and_note

    def _note_prelude(self) -> None:
        imported = (name for name in self.requested if name in sys.modules)
        prelude = {
            "imports": [n for n in imported if process_state.is_installed(sys.modules[n])],
            "argv": sys.argv,
            "path": sys.path,
            "written": self.written[:],
            "settings": process_state.settings(),
            "modules": process_state.contents_of_modules(),
        }
        self.on_prelude(prelude)
