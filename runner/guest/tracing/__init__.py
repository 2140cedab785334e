"""Tracing the operators of an unchanged script, to see in which one it fails."""

import contextlib
import faulthandler
import importlib
from typing import Any, Dict

from ..endings import note
from . import compiled, functions, not_finite, operators
from .lines import LineTracer
from .recorder import Recorder


def start(torch: Any, options: Dict[str, Any]) -> None:
    """`anomaly_mode` and `lines` are two of the options, and `Recorder` describes the others."""
    _keep_faulthandler_in_loader_workers()
    if options.get("anomaly_mode"):
        try:
            torch.autograd.set_detect_anomaly(True, check_nan=False)
        except TypeError:  # before torch 1.13
            torch.autograd.set_detect_anomaly(True)
    if options.get("lines"):
        LineTracer(torch, options["lines"] == "values").start()
        note(tracer="lines")
        return
    recorder = Recorder(torch, options)
    if recorder.finds_nan and not operators.is_possible(torch):
        not_finite.watch_backward(torch)
    compiled.watch(torch)
    tracer = operators if operators.is_possible(torch) else functions
    tracer.start(torch, recorder)
    note(tracer=tracer.__name__.rpartition(".")[2])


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
