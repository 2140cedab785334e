"""From a report's bytes to text, however it was saved."""

import math
import re

from charset_normalizer import from_bytes

from runner.model.errors import BadInput

MAX_BYTES = 16_000_000
_SAMPLE = 8192
# Latin-1 takes any bytes, so the ASCII of every other code page is read too. GBK would take an
# accented letter and the letter after it for one character, which GB2312 does not.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "gb2312", "cp1252", "latin_1"]
_FILE_FORMATS = (b"%PDF", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"PK\x03\x04", b"\x1f\x8b")
_NEVER_IN_TEXT = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f\ue000-\uf8ff]")


def decode(data: bytes, name: str) -> str:
    if len(data) > MAX_BYTES:
        raise BadInput(
            f"{name} is over {MAX_BYTES // 10**6} MB, which is too large for a report. "
            "Keep the part with the error and the versions."
        )
    # The library's statistics misread short texts, even valid UTF-8. With a sample of one
    # character and no threshold, it goes by the BOM and by which encodings the bytes fit.
    found = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,  # a `# coding:` line is that of a quoted script
    )
    text = str(found.best())
    # PowerShell's `>>` appends UTF-16 to any file, and its ASCII then has a NUL after each letter.
    sample = re.sub("\0(?!\0)", "", text[:_SAMPLE])
    if data.startswith(_FILE_FORMATS) or len(_NEVER_IN_TEXT.findall(sample)) > len(sample) / 50:
        raise BadInput(f"{name} is binary, not text. Copy the report's text into a file.")
    if not text.strip():
        raise BadInput(f"{name} is empty. Give a report with the error and the versions.")
    return text.replace("\0", "")
