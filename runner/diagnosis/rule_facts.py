"""The facts of one build on one GPU, in the words that the rules use."""

import re
from collections.abc import Iterable
from functools import cache

from runner.diagnosis.toolkits import Toolkit, toolkit_of, toolkits
from runner.model.gpu import Card
from runner.model.prediction import Contents, Kernels
from runner.model.versions import is_older, numbers, truncate

_NOT_DATA_CENTRE = re.compile(r"(?i)geforce|titan|quadro|[gr]tx")
_SERIES = {"gtx 16": re.compile(r"\b16[356]0"), "h20": re.compile(r"\bH20\b")}
_IN_ARM_HOSTS = re.compile(r"\b(?:G[HB]\d+|DGX Spark|Jetson)\b")
_MOST_EXTENSIONS_NAMED = 5


def load_mode(kernels: Kernels, capability: str) -> str:
    """How the driver would load this code: `cubin`, `older cubin`, `ptx` or `none`."""
    own = numbers(capability)
    loadable = [numbers(c) for c in _not_newer(kernels.sass, own) if numbers(c)[0] == own[0]]
    if loadable:
        return "cubin" if own in loadable else "older cubin"
    return "ptx" if _not_newer(kernels.ptx, own) else "none"


def _not_newer(capabilities: Iterable[str], own: tuple[int, ...]) -> list[str]:
    def allows(capability: str) -> bool:
        built = numbers(capability)
        if capability.endswith("a"):
            return built == own
        return built <= own and (built[0] == own[0] or not capability.endswith("f"))

    return list(filter(allows, capabilities))


def states(contents: Contents, card: Card) -> dict[str, str]:
    toolkit = toolkit_of(contents.cuda)
    kernels = load_mode(contents.kernels, card.capability) if contents.kernels else "unknown"
    return {
        "kernels": "cpu only" if contents.is_cpu_only else kernels,
        "toolkit": _toolkit_state(toolkit, card),
        "driver": _driver_state(toolkit, card),
        "driver_knows_gpu": "no" if _predates(card) else "yes",
        "host": "arm" if _IN_ARM_HOSTS.search(card.name) else "x86-64",
        "compat": _compat_state(contents.compat_driver, card),
        "series": next((name for name, sign in _SERIES.items() if sign.search(card.name)), "other"),
        "extensions": "unfit" if _unfit_extensions(contents, card) else "fit",
    }


def versions(contents: Contents, card: Card) -> dict[str, str | None]:
    return {
        "torch": truncate(contents.version or "", 3) if contents.framework == "torch" else None,
        "cuda": contents.cuda,
        "cudnn": contents.cudnn,
        "capability": card.capability,
        "driver_version": card.driver,
    }


def wording(contents: Contents, card: Card) -> dict[str, object]:
    """What a rule's reason may name."""
    toolkit, unfit = toolkit_of(contents.cuda), _unfit_extensions(contents, card)
    named = [f"{name} ({contents.extensions[name]})" for name in unfit[:_MOST_EXTENSIONS_NAMED]]
    named += [f"{len(unfit) - len(named)} more"] * (len(unfit) > len(named))
    return {
        "framework": contents.framework,
        "cuda": contents.cuda,
        "cudnn": contents.cudnn,
        "built_for": contents.kernels,
        "extensions": ", ".join(named),
        "gpu": card.name,
        "capability": card.capability,
        "driver": card.driver,
        "needs": toolkit and _needed_driver(toolkit, card),
        "first_branch": _first_branch(card.capability),
        "ships_with": toolkit and toolkit.ships_with,
    }


def _unfit_extensions(contents: Contents, card: Card) -> list[str]:
    extensions = sorted(contents.extensions.items())
    return [name for name, kernels in extensions if load_mode(kernels, card.capability) == "none"]


def _toolkit_state(toolkit: Toolkit | None, card: Card) -> str:
    if toolkit is None:
        return "unknown"
    own = numbers(card.capability)
    if own < numbers(toolkit.lowest_capability):
        return "too new"
    return "a generation behind" if own[0] > numbers(toolkit.highest_capability)[0] else "fits"


def _needed_driver(toolkit: Toolkit, card: Card) -> str:
    return toolkit.needs_windows if card.on_windows else toolkit.needs_linux


def _driver_state(toolkit: Toolkit | None, card: Card) -> str:
    if toolkit is None or card.driver is None:
        return "unknown"
    if is_older(card.driver, toolkit.never_below):
        return "too old"
    if is_older(card.driver, _needed_driver(toolkit, card)):
        return "just below"
    return "enough" if is_older(card.driver, toolkit.ships_with) else "current"


@cache
def _first_branch(capability: str) -> int | None:
    """Of the driver: the one that came with the first CUDA for such a card, from Volta on."""
    own = numbers(capability)
    first = next((t for t in toolkits().values() if numbers(t.highest_capability) >= own), None)
    return numbers(first.ships_with)[0] if first and own >= (7,) else None


def _predates(card: Card) -> bool:
    if card.is_detected or card.name.startswith("Jetson"):  # whose drivers are numbered apart
        return False
    return bool(card.driver and numbers(card.driver)[0] < (_first_branch(card.capability) or 0))


def _compat_state(compat_driver: str | None, card: Card) -> str:
    if not (compat_driver and card.driver and is_older(card.driver, compat_driver)):
        return "none"
    return "unsupported" if _NOT_DATA_CENTRE.search(card.name) else "supported"
