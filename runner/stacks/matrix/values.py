"""Single values as people write them, in a matrix file or after a flag.

Each reader returns the clean form, or raises ValueError with the cure.
"""

import re
from contextlib import suppress
from datetime import date
from typing import get_args

from packaging.utils import canonicalize_name

from runner.model.errors import suggest
from runner.model.failure import Cause
from runner.model.lock import DEBIAN_PACKAGE
from runner.model.requirement import plain_requirement
from runner.model.workload import Symptom

MOST_TRIALS = 1_000_000
OUTCOMES = ["pass", "fail", "flaky", "unavailable", *get_args(Cause)]
_PART = r"(?:0|[1-9][0-9]{0,2})"
_CUDA_MAJOR = r"([5-9]|1[0-9])"
_FILE_ENDINGS = (".txt", ".toml", ".yml", ".yaml", ".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2")


def release(text: str) -> str:
    """`1.6`, `v1.6.0`, `1.6.x`, `1.6.0+cu101` (the suffix is kept) or `auto`."""
    clean = re.sub(r"^(v|==\s*)|\.[x*]$", "", text.strip().lower())
    # A large number alone is what [1,6] leaves of 1.6.
    number = rf"[0-3]|{_PART}(\.{_PART}){{1,2}}"
    if re.fullmatch(rf"auto|({number})(\.post{_PART})?(\+cu{_CUDA_MAJOR}[0-9]?)?", clean):
        return clean
    raise _no_version(text, "a release", "1.6, 1.6.0 or auto")


def cuda(text: str) -> str:
    """`10.1`, `CUDA 10.1`, `cu101`, `10.1.243`, or a whole major such as `11`."""
    clean = re.sub(r"^(cuda|cu)?[\s-]*v?|\.[x*]$", "", text.strip().lower())
    for form in ("", "([0-9])", r"\.([0-9])(?:\.[0-9]+)?"):
        if match := re.fullmatch(_CUDA_MAJOR + form, clean):
            return ".".join(match.groups())
    raise _no_version(text, "a CUDA version", "10.1")


def cudnn(text: str) -> str:
    """`7.6.5`, or `7605` as torch prints it. From 9 on, that has two digits for the minor."""
    clean = re.sub(r"^(cudnn)?[\s-]*v?|\.[x*]$", "", text.strip().lower())
    for form in (r"([5-8])(\d)(\d\d)", r"(9)(\d\d)(\d\d)"):
        if match := re.fullmatch(form, clean, re.ASCII):
            return ".".join(str(int(part)) for part in match.groups())
    if re.fullmatch(rf"([5-9]|1[0-9])(\.{_PART}){{0,3}}", clean):
        return clean
    raise _no_version(text, "a cuDNN version", "9.1 or 7.6.5")


def python(text: str) -> str:
    """`3.7`, `Python 3.7.4`, or `py37` as in the name of a wheel."""
    clean = re.sub(r"^(python|py|cp)?\s*v?|\.[x*]$", "", text.strip().lower())
    clean = re.sub(r"^3(?=[0-9]+$)", "3.", clean)
    if clean == "3.1":
        raise ValueError("No stack has Python 3.1. If a tool has dropped the zero, write 3.10.")
    if re.fullmatch(rf"[23]\.{_PART}(\.{_PART})?", clean):
        return clean
    raise _no_version(text, "a Python version", "3.7")


def _no_version(text: str, what: str, example: str) -> ValueError:
    is_several = re.search(r"[0-9][,;\s]+\w", text)
    several = " Several go in a list, as in [A, B], or after a flag as A B." if is_several else ""
    return ValueError(f"{text!r} is not {what}. Write it like {example}.{several}")


def driver(text: str) -> str:
    clean = re.sub(r"^[rv]|\.(x+|\*)$", "", text.strip().lower())
    if re.fullmatch(r"[2-9]\d\d(\.\d{1,3}){0,2}", clean, re.ASCII):
        return clean
    raise ValueError(
        f"{text!r} is not a driver version. Write it like 470.86, as after `Driver Version` in "
        "nvidia-smi. The `CUDA Version` there is something else."
    )


def requirement(text: str) -> str:
    parsed, shown = plain_requirement(text.strip()), re.sub(r"//\S*@", "//***@", text)
    if parsed is None or parsed.url:
        raise ValueError(
            f"{shown!r} is not a package on your pip index. Give one name an entry, "
            "like scipy or 'numpy<1.20', with no address or option."
        )
    if parsed.name.lower().endswith(_FILE_ENDINGS) and parsed.name.lower() != "ruamel.yaml":
        raise ValueError(f"{shown!r} is a file. Files of packages go in `requirements`.")
    parsed.name = re.sub("^pytorch$", "torch", canonicalize_name(parsed.name))
    return str(parsed)


def day(text: str) -> date:
    """Only with the year first, since 01/02/2020 is two days."""
    if match := re.fullmatch(r"(20\d\d)[-/.](\d\d?)[-/.](\d\d?)", text.strip(), re.ASCII):
        with suppress(ValueError):
            return date(*map(int, match.groups()))
    raise ValueError(f"{text!r} is not a date. Write it like 2019-06-30, with the year first.")


def trials(text: str) -> int:
    if re.fullmatch("[0-9]+", text.strip()) and 1 <= int(text) <= MOST_TRIALS:
        return int(text)
    raise ValueError(f"`trials` cannot be {text!r}. Give a whole number from 1 to {MOST_TRIALS}.")


def switch(text: str) -> bool:
    clean = text.strip().lower()
    if clean in ("true", "yes", "y", "on", "1", "false", "no", "n", "off", "0"):
        return clean in ("true", "yes", "y", "on", "1")
    raise ValueError(f"{text!r} is neither true nor false. Write one of those.")


def builtin_spelling(text: str) -> str:
    return re.sub("[ _]", "-", text.strip().lower())


def name(text: str) -> str:
    if (
        text.strip()
        and len(text) <= 80
        and not re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", text)
    ):
        return text.strip()
    raise ValueError("A name is one line of 1 to 80 characters.")


def variable(text: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII):
        return text
    raise ValueError(f"{text!r} is not the name of an environment variable. Write it like MY_SEED.")


def capability(text: str) -> str:
    clean = text.strip().upper().removeprefix("CAP_")
    if re.fullmatch(r"[A-Z_]+", clean):
        return clean
    raise ValueError(f"{text!r} is not a Linux capability. Write it like SYS_PTRACE.")


def debian_package(text: str) -> str:
    if re.fullmatch(
        DEBIAN_PACKAGE, clean := re.sub("^[^=]+", lambda n: n[0].lower(), text.strip())
    ):
        return clean
    raise ValueError(f"{text!r} is not a Debian package. Give one name an entry, like libgl1.")


def expectation(text: str) -> str:
    clean = re.sub(r"^(fail)(s|ure|ed)$|^(pass)es$", r"\1\3", text.strip().lower())
    if clean in OUTCOMES:
        return clean
    raise ValueError(f"{text!r} is neither a status nor a cause. {suggest(clean, OUTCOMES)}")


def mount(text: str) -> dict[str, object]:
    """As for `docker run -v`, but the target may be left out."""
    parts = text.split(":")
    mode = parts.pop().lower() if len(parts) > 1 and parts[-1].lower() in ("ro", "rw") else "ro"
    if len(parts) > 2 or not all(parts):
        raise ValueError(
            f"{text!r} is not a mount. Write it like data, /mnt/coco:data or results:results:rw."
        )
    return dict(zip(("source", "target"), parts, strict=False)) | {"writable": mode == "rw"}


def share(text: str) -> float:
    """`0.1` or `10%`."""
    clean = text.strip()
    with suppress(ValueError):
        value = float(clean.removesuffix("%")) / (100 if clean.endswith("%") else 1)
        if 0 <= value < (100 if clean.endswith("%") else 1):
            return value
    raise ValueError(f"{text!r} is not a share. Write it like 0.1 or 10%.")


def symptom(text: str) -> str:
    clean = re.sub(r"[\s_]", "-", text.strip().lower())
    if clean not in (names := get_args(Symptom)):
        raise ValueError(f"There is no symptom {text!r}. {suggest(clean, names)}")
    return clean
