"""Tracing the operators of an unchanged script, to see in which one it fails."""

import contextlib
import faulthandler
import importlib
from typing import Any, Callable, Dict, List

from ..endings import note
from . import compiled, compiled_checks, functions, not_finite, operators
from .checks import Checker
from .lines import LineTracer
from .recorder import Recorder


def start(torch: Any, options: Dict[str, Any], after_compiler: List[Callable[[], None]]) -> None:
    """`anomaly_mode` is one of the options. `LineTracer`, `Checker` and `Recorder` have others.

    The caller runs what is added to `after_compiler` once torch's compiler has been imported.
    """
    _keep_faulthandler_in_loader_workers()
    if options.get("anomaly_mode"):
        try:
            torch.autograd.set_detect_anomaly(True, check_nan=False)
        except TypeError:  # before torch 1.13
            torch.autograd.set_detect_anomaly(True)
    if options.get("lines"):
        LineTracer(torch, options).start()
        note(tracer="lines")
        return
    recorder = Recorder(torch, options)
    compiled.watch(torch)
    if operators.is_possible(torch):
        checker = Checker(torch, options) if options.get("checks") else None
        if checker:
            compiled_checks.watch(torch, checker, narrows="inspect" in options)
        operators.start(torch, recorder, checker, after_compiler)
        note(tracer="operators")
        return
    if recorder.finds_nan:
        not_finite.watch_backward(torch)
    functions.start(torch, recorder)
    note(tracer="functions")


def _keep_faulthandler_in_loader_workers() -> None:
    """torch's own handler of a worker's segfault prints no stack."""
    with contextlib.suppress(ImportError):
        signals: Any = importlib.import_module("torch.utils.data._utils.signal_handling")
        set_handlers = signals._set_worker_signal_handlers

        def set_ours_last() -> None:
            set_handlers()
            faulthandler.disable()
            faulthandler.enable()

        signals._set_worker_signal_handlers = set_ours_last
