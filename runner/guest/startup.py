"""Runs first in every Python process of a trial, as `sitecustomize`.

It imports no framework and never starts CUDA, so the user's script behaves as it does by hand.
"""

import faulthandler
import importlib.machinery
import os
import sys
from types import ModuleType
from typing import Any

from . import bytecode, endings, template
from .watcher import Watcher


def start() -> None:
    bytecode.keep()
    faulthandler.enable()
    faulthandler.register(endings.STACK_SIGNAL)
    endings.install()
    connection = os.environ.pop(template.CONNECTION_VARIABLE, None)
    is_command = bool(os.environ.pop("CUDAMATRIX_UNSEEDED", None))
    watcher = Watcher(os.environ.pop("CUDAMATRIX_MAY_FORK", None))
    watcher.install()
    watcher.begin_trial(is_command)
    _run_hidden_sitecustomize()
    if connection:
        template.serve(int(connection), watcher)  # returns only in a forked trial


def _run_hidden_sitecustomize() -> None:
    """Ours stands in front of the environment's own."""
    ours = os.path.dirname(os.path.dirname(__file__))
    path = [folder for folder in sys.path if folder != ours]
    spec: Any = importlib.machinery.PathFinder.find_spec("sitecustomize", path)
    if spec and spec.loader:
        module = ModuleType("sitecustomize")
        module.__file__ = spec.origin
        spec.loader.exec_module(module)
