"""Workarounds that are applied to an unchanged script, as it imports torch.

The host names them in one variable. Each notes when it has really changed something, and whether
the script has undone that. A workaround's `rewrite` names one of the functions here.
"""

import atexit
import contextlib
import functools
import importlib
import inspect
import json
import os
from typing import Any, Callable, Dict, Iterator, List

from .endings import note

Report = Callable[[Any], None]
"""Gets whether the switch is in effect, or the text of the error that it raised."""

VARIABLE = "CUDAMATRIX_SWITCHES"
_ONLY_WITH_WORKERS = ("prefetch_factor", "persistent_workers", "timeout", "multiprocessing_context")
_WITHOUT_GRAPHS = {"reduce-overhead": "default", "max-autotune": "max-autotune-no-cudagraphs"}


def _switches() -> List[Dict[str, Any]]:
    return list(json.loads(os.environ.get(VARIABLE, "[]")))


def _note(name: str, state: Any) -> None:
    note(switch=[name, state])


def at_start() -> None:
    for switch in _switches():
        given = {name: os.environ.get(name) for name in switch["variables"]}
        if given:
            _hold(functools.partial(_has, given), functools.partial(_note, switch["name"]))


def _has(variables: Dict[str, Any]) -> bool:
    return all(os.environ.get(name) == value for name, value in variables.items())


def after_import(torch: Any) -> None:
    for switch in _switches():
        report = functools.partial(_note, switch["name"])
        try:
            if switch["rewrite"]:
                globals()["_" + switch["rewrite"]](torch, report)
            elif switch["code"]:
                exec(switch["code"], {"torch": torch})
                _hold(functools.partial(eval, switch["holds"], {"torch": torch}), report)
        except Exception as error:
            report("%s: %.200s" % (type(error).__name__, error))


def _hold(is_set: Callable[[], Any], report: Report) -> None:
    def check() -> None:
        with contextlib.suppress(Exception):
            report(bool(is_set()))

    check()
    atexit.register(check)


def _deterministic(torch: Any, report: Report) -> None:
    cudnn = torch.backends.cudnn
    cudnn.deterministic, cudnn.benchmark = True, False
    with contextlib.suppress(AttributeError, TypeError):  # before torch 1.11
        torch.use_deterministic_algorithms(True, warn_only=True)
    _hold(lambda: cudnn.deterministic and not cudnn.benchmark, report)


def _rewrite(
    owner: Any, name: str, change: Callable[[Dict[str, Any]], bool], report: Report
) -> None:
    """Have `change` edit the arguments of each call, and say whether it did."""
    original = getattr(owner, name)
    signature = inspect.signature(original)
    reported: List[bool] = []

    @functools.wraps(original)
    def rewritten(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        if not change(call.arguments):
            return original(*args, **kwargs)
        if not reported:
            reported.append(True)
            report(True)
        return original(*call.args, **call.kwargs)

    setattr(owner, name, rewritten)


def _no_dropout(torch: Any, report: Report) -> None:
    def zero(key: str) -> Callable[[Dict[str, Any]], bool]:
        def change(arguments: Dict[str, Any]) -> bool:
            had_some = bool(arguments.get(key))
            arguments.update({key: 0.0} if had_some else {})
            return had_some

        return change

    _rewrite(torch.nn.RNNBase, "__init__", zero("dropout"), report)
    for name in dir(torch.nn.functional):
        if "dropout" in name and inspect.isfunction(getattr(torch.nn.functional, name)):
            _rewrite(torch.nn.functional, name, zero("p"), report)


def _no_attention_choice(torch: Any, report: Report) -> None:
    @contextlib.contextmanager
    def choose_nothing(*args: Any, **kwargs: Any) -> Iterator[Dict[str, Any]]:
        if not reported:
            reported.append(True)
            report(True)
        yield {}

    reported: List[bool] = []
    torch.backends.cuda.sdp_kernel = choose_nothing
    with contextlib.suppress(ImportError):  # before torch 2.3
        vars(importlib.import_module("torch.nn.attention"))["sdpa_kernel"] = choose_nothing


def _loader() -> Any:
    """torch 1.1 does not import it itself."""
    return importlib.import_module("torch.utils.data").DataLoader


def _smaller_batch(torch: Any, report: Report) -> None:
    def halve(arguments: Dict[str, Any]) -> bool:
        size = arguments["batch_size"] or 1
        arguments.update({"batch_size": size // 2} if size > 1 else {})
        return size > 1

    _rewrite(_loader(), "__init__", halve, report)


def _no_workers(torch: Any, report: Report) -> None:
    defaults = inspect.signature(_loader().__init__).parameters

    def dismiss(arguments: Dict[str, Any]) -> bool:
        had_some = bool(arguments["num_workers"])
        for key in set(_ONLY_WITH_WORKERS) & set(arguments):
            arguments[key] = defaults[key].default
        arguments["num_workers"] = 0
        return had_some

    _rewrite(_loader(), "__init__", dismiss, report)


def _no_cuda_graphs(torch: Any, report: Report) -> None:
    def turn_off(arguments: Dict[str, Any]) -> bool:
        options = dict(arguments["options"] or {})
        had_some = options.pop("triton.cudagraphs", False) or arguments["mode"] in _WITHOUT_GRAPHS
        mode = _WITHOUT_GRAPHS.get(arguments["mode"], arguments["mode"])
        arguments.update(mode=mode, options=options or None)
        return bool(had_some)

    _rewrite(torch, "compile", turn_off, report)
