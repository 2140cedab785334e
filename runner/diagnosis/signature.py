"""An error line without what differs from one occurrence of a fault to the next."""

import re

_LONGEST = 200
_NOISE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^(\s*(\[[^\]]*\]:?|what\(\):))+\s*", ""),
        (r"^\S+: line \d+: +\d+ (\w+( \w+)?)(  | \().*", r"\1"),
        (r"^(\w+\.)+(?=\w+:)", ""),
        (r"\[\d\d:\d\d:\d\d\] \S+:\d+: ", ""),
        (r"^.*(?=Assertion [`'])", ""),
        (r"(?<=out of memory)\..*", ""),
        (r" \([^()]*(\(\))? at \S+:\d+\)| at \S+:\d+| file=\S+ line=\d+", ""),
        (r"0x[0-9a-fA-F]+", "0x_"),
        (r"(?<![\w>])(/[\w.+@-]+)+/", ""),
        (r"/torch_[\d_]+", "/torch_N"),
        (r"(?<![\w.])-?\d+(\.\d+)?(e[-+]?\d+)?(?![\w])", "N"),
        (r"\s+", " "),
    )
]


def signature_of(line: str) -> str:
    for noise, replacement in _NOISE:
        line = noise.sub(replacement, line)
    return line.strip()[:_LONGEST]


def without_origin(line: str) -> str:
    """A kernel's assertion without the source file, the block and the thread that it came from."""
    return re.sub(r"^\S+:\d+: .*thread: \[[\d, ]+\],? (?=Assertion)", "", line)
