"""Stands in as `sitecustomize` while the resolver asks a setup.py what its package needs.

Many import NumPy, Cython or torch without declaring that, though only to describe extensions.
"""

import importlib.machinery
import sys
from typing import Any

_UNDECLARED = ("numpy", "Cython", "torch", "scipy", "pybind11")
_ONLY_FOR_BUILDING = ("ext_modules", "cmdclass", "include_dirs", "setup_requires", "use_2to3")


class _StandIns:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        top = name.partition(".")[0]
        is_real = hasattr(sys.modules.get(top), "__file__")
        if top not in _UNDECLARED or is_real or "setuptools" not in sys.modules:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> Any:
        from unittest.mock import MagicMock

        _describe_no_extensions()
        return MagicMock(__version__="99.0.0", BuildExtension=MagicMock, build_ext=MagicMock)

    def exec_module(self, module: Any) -> None:
        pass


def _describe_no_extensions() -> None:
    setuptools: Any = sys.modules["setuptools"]
    original = setuptools.Distribution.__init__

    def without_them(self: Any, attrs: Any = None) -> None:
        original(self, {k: v for k, v in (attrs or {}).items() if k not in _ONLY_FOR_BUILDING})

    setuptools.Distribution.__init__ = without_them


if __name__ == "sitecustomize":
    sys.meta_path.append(_StandIns())
