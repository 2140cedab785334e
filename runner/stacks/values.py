"""Single values as people write them, in a matrix file or after a flag.

Each reader returns the clean form, or raises ValueError with the cure.
"""

import re
from datetime import date
from typing import get_args

from packaging.requirements import InvalidRequirement, Requirement

from runner.model.errors import suggest
from runner.model.failure import Cause
from runner.model.lock import DEBIAN_PACKAGE


def release(text: str) -> str:
    """`1.6`, `v1.6.0`, `1.6.x`, `1.6.0+cu101` (the suffix is kept) or `auto`."""
    clean = re.sub(r"^(v|==\s*)|\.[x*]$", "", text.strip().lower())
    if clean == "auto" or re.fullmatch(
        r"\d+(\.\d+){0,2}(\.post\d+)?(\+cu\d{2,3})?", clean, re.ASCII
    ):
        return clean
    raise ValueError(f"{text!r} is not a release. Write it like 1.6, 1.6.0 or auto.")


def cuda(text: str) -> str:
    """`10.1`, `CUDA 10.1`, `cu101`, `10.1.243`, or a whole major such as `11`."""
    clean = re.sub(r"^(cuda)?[\s-]*v?|\.[x*]$", "", text.strip().lower())
    if match := re.fullmatch(r"(?:cu)?([89]|1\d)(\d)", clean, re.ASCII):
        return f"{match[1]}.{match[2]}"
    if match := re.fullmatch(r"(?:cu)?(?:(\d{1,2}\.\d)(?:\.\d+)?|(\d{1,2}))", clean, re.ASCII):
        return match[1] or match[2]
    raise ValueError(f"{text!r} is not a CUDA version. Write it like 10.1.")


def cudnn(text: str) -> str:
    clean = re.sub(r"^(cudnn)?[\s-]*v?|\.[x*]$", "", text.strip().lower())
    if re.fullmatch(r"\d{1,2}(\.\d+){0,3}", clean, re.ASCII):
        return clean
    raise ValueError(f"{text!r} is not a cuDNN version. Write it like 9.1 or 7.6.5.")


def python(text: str) -> str:
    clean = re.sub(r"^(python|py)?\s*v?", "", text.strip().lower())
    if re.fullmatch(r"\d\.\d+(\.\d+)?", clean, re.ASCII):
        return clean
    raise ValueError(f"{text!r} is not a Python version. Write it like 3.7.")


def driver(text: str) -> str:
    clean = re.sub(r"^[rv]|\.(x+|\*)$", "", text.strip().lower())
    if re.fullmatch(r"[2-9]\d\d(\.\d{1,3}){0,2}", clean, re.ASCII):
        return clean
    raise ValueError(
        f"{text!r} is not a driver version. Write it like 470.86, as after `Driver Version` in "
        "nvidia-smi. The `CUDA Version` there is something else."
    )


def requirement(text: str) -> str:
    try:
        parsed = Requirement(text.strip())
    except InvalidRequirement:
        parsed = None
    if parsed is None or parsed.url or not text.strip().isprintable():
        shown = re.sub(r"//\S*@", "//***@", text)
        raise ValueError(
            f"{shown!r} is not a package on your pip index. Give one name an entry, "
            "like scipy or 'numpy<1.20', with no address or option."
        )
    return str(parsed)


def day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip().replace("/", "-"))
    except ValueError:
        raise ValueError(f"{text!r} is not a date. Write it like 2019-06-30.") from None


def name(text: str) -> str:
    if (
        text.strip()
        and len(text) <= 80
        and not re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", text)
    ):
        return text.strip()
    raise ValueError("A name is one line of 1 to 80 characters.")


def pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}.") from None
    return text


def variable(text: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII):
        return text
    raise ValueError(f"{text!r} is not the name of an environment variable.")


def capability(text: str) -> str:
    clean = text.strip().upper().removeprefix("CAP_")
    if re.fullmatch(r"[A-Z_]+", clean):
        return clean
    raise ValueError(f"{text!r} is not a Linux capability. Write it like SYS_PTRACE.")


def debian_package(text: str) -> str:
    if re.fullmatch(DEBIAN_PACKAGE, text.strip()):
        return text.strip()
    raise ValueError(f"{text!r} is not a Debian package. Give one name an entry, like libgl1.")


def expectation(text: str) -> str:
    clean = re.sub(r"^(fail)(s|ure|ed)$|^(pass)es$", r"\1\3", text.strip().lower())
    choices = ("pass", "fail", "flaky", "unavailable", *get_args(Cause))
    if clean in choices:
        return clean
    raise ValueError(f"{text!r} is neither a status nor a cause. {suggest(clean, choices)}")


def mount(text: str) -> dict[str, object]:
    """As for `docker run -v`, but the target may be left out."""
    parts = text.split(":")
    mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "ro"
    if len(parts) > 2 or not all(parts):
        raise ValueError(
            f"{text!r} is not a mount. Write it like data, /mnt/coco:data or results:results:rw."
        )
    return dict(zip(("source", "target"), parts, strict=False)) | {"writable": mode == "rw"}
