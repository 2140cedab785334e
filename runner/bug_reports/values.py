"""What a form matched, as the fields of a stack. A value that cannot exist is left out."""

import re
from collections.abc import Callable
from functools import cache

from runner.diagnosis.toolkits import toolkit_of
from runner.guest.driver import cudnn_text
from runner.model.versions import numbers, truncate
from runner.stacks.builds import catalogue

_LAST_MINOR = {
    "torch": {0: 5, 1: 14},
    "mxnet": {0: 12, 1: 9, 2: 0},
    "tensorflow": {0: 12, 1: 15, 2: 99},
    "jax": {0: 99},
}
_RELEASES_AHEAD = 12  # of the catalogue, which may be older than the report


@cache
def _newest_torch() -> tuple[int, ...]:
    return max(numbers(b.version) for b in catalogue.builds() if b.framework == "torch")


def is_release(framework: str, version: str) -> bool:
    major, minor = numbers(version)[:2]
    if major in _LAST_MINOR[framework]:
        return minor <= _LAST_MINOR[framework][major]
    newest = _newest_torch()
    is_next = major == newest[0] + 1 and minor == 0
    return framework == "torch" and (
        is_next or (major, minor) <= (newest[0], newest[1] + _RELEASES_AHEAD)
    )


def is_listed_torch(version: str) -> bool:
    """For a number without a name, which may be any package's."""
    listed = (b.version for b in catalogue.builds() if b.framework == "torch")
    return truncate(version, 3) in listed or numbers(version)[:2] > _newest_torch()[:2]


def _cuda(text: str) -> str | None:
    """From 10.1.243, 101, 92 or 11."""
    if "." not in text and int(text) > 20:
        text = f"{text[:-1]}.{text[-1]}"
    version = truncate(text, 2)
    if "." not in version:
        return version if 8 <= int(version) <= 14 else None
    is_known = version in ("7.0", "7.5", "12.7") or numbers(version) in ((14, 0), (14, 1))
    toolkit = toolkit_of(version)
    is_newer = toolkit and numbers(version) >= numbers(toolkit.cuda) >= (13,)
    return version if is_known or is_newer or (toolkit and toolkit.cuda == version) else None


def _cuda_number(text: str) -> str:
    return f"{int(text) // 1000}.{int(text) % 1000 // 10}"


def _cudnn(text: str) -> str | None:
    version = cudnn_text(int(text)) if text.isdigit() and len(text) > 3 else truncate(text, 3)
    return version if version and 5 <= numbers(version)[0] <= 9 else None


def _python(text: str) -> str | None:
    return (
        text if (2, 6) <= numbers(text)[:2] <= (2, 7) or (3, 4) <= numbers(text) < (3, 20) else None
    )


# For each group of a form: the field that it fills, and how its text becomes a value.
READERS: dict[str, tuple[str, Callable[[str], str | None]]] = {
    "cuda": ("cuda", _cuda),
    "cuda_folder": ("cuda", _cuda),
    "cuda_number": ("cuda", _cuda_number),
    "cuda_if_built": ("cuda_if_built", _cuda),
    "cuda_beside": ("cuda_beside", _cuda),
    "loose_cuda": ("loose_cuda", _cuda),
    "toolkit": ("toolkit", _cuda),
    "driver_cuda": ("driver_cuda", _cuda),
    "driver_cuda_number": ("driver_cuda", _cuda_number),
    "cudnn": ("cudnn", _cudnn),
    "cudnn_tuple": ("cudnn", lambda text: re.sub(", ", ".", text)),
    "python": ("python", _python),
    "python_tag": ("python", lambda tag: _python(f"{tag[0]}.{tag[1:]}")),
    "capability": ("capability", str),
    "capability_tag": ("capability", lambda tag: f"{tag[:-1]}.{tag[-1]}"),
    "driver": ("driver", str),
    "image": ("image", lambda name: name.replace(" ", "").lower()),
    "conda": ("variant", lambda _: "conda"),
    "own_build": ("variant", lambda _: "source"),
    "other_build": ("variant", lambda local: "rocm" if local.startswith("rocm") else "source"),
    "cpu": ("variant", lambda _: "cpu"),
}
