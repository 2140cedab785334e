"""Masking secrets in what is stored or shown: those known by value, and those that look it."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from runner.model.base import Record
from runner.model.secret_forms import (
    CONDA_TOKEN,
    Span,
    certainty_of,
    is_number,
    is_placeholder,
    is_secret,
    looks_random,
    secret_spans,
    spans_by_word,
    token_spans,
)
from runner.model.workload import Workload

R = TypeVar("R", bound=Record)

MASK = "***"
PLACEHOLDER = "<secret>"
"""In a command, where the user has to fill it in."""

_SHORTEST = 4  # masking a shorter word everywhere would garble error messages
_SHORTEST_GUESS = 8  # the same, for a value that may be no secret at all
_UNMISTAKABLE = 12  # so long a value is masked even inside a word
_MOST_GUESSES = 50  # from one text, since each costs a pass over it
_SETTING_NAME = re.compile(
    r"(CU(DA|DNN|BLAS)|NVIDIA|NCCL|(PY)?TORCH\w*|TRITON|MXNET|TF|XLA|LD|OMP|MKL|KMP|LC|GLIBC)_"
    r"|PYTHON|CUDAMATRIX_|(C|CXX|LD)FLAGS$|(LANG|TZ|PATH)$"
)
_SETTING_VALUE = re.compile(r"[\d\s.,:;+-]+|[A-Z]?[a-z]{1,15}\d{0,3}|[A-Z]{1,15}")
_PATH = re.compile(r"[\w.~:@-]*(/[\w .:@-]*)+|[\w-]+\.[a-z]{1,5}")
# Our own words, ids and paths, which a password such as `docker` must not turn into stars.
_OWN_KEYS = re.compile(
    r"(\w+_)?(ids?|digest|kind|sha256)|reuse_key|reused|settings|content|finished|date|outcome"
    r"|cause|status|stopped_as|expected|verdict|engine|device|framework|version|tag|host"
    r"|written|path|folder|location|matrix|schema|output|file|repository|image"
)


class Masker:
    """Knows the secrets in this process's variables, and those that it is taught."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}
        """What stands for each value."""
        for name, value in os.environ.items():
            self._learn_variable(name, value)

    @property
    def secrets(self) -> list[str]:
        return [value for value, stand_in in self._known.items() if stand_in == MASK]

    def learn(self, secret: str, stand_in: str = MASK) -> None:
        if len(secret) < (6 if is_number(secret) else _SHORTEST) or is_placeholder(secret):
            return
        forms = {secret, quote(secret, safe="", errors="replace"), unquote(secret)}
        forms |= {json.dumps(secret)[1:-1], repr(secret)[1:-1]}
        forms |= {line.strip() for line in secret.splitlines() if len(line) >= _UNMISTAKABLE}
        for form in filter(str.strip, forms):
            if self._known.get(form) != MASK:
                self._known[form] = stand_in

    def learn_command(self, words: Sequence[str]) -> None:
        for word, spans in zip(words, spans_by_word(words), strict=True):
            for start, end in spans:
                self.learn(word[start:end])

    def learn_line(self, line: str) -> None:
        """Of a shell. It is read with its quotes and without, since they may not pair up."""
        for start, end in secret_spans(line, is_command=True):
            self.learn(line[start:end])
        with suppress(ValueError):
            self.learn_command(shlex.split(line))

    def learn_workload(self, workload: Workload) -> None:
        command = workload.command or ()
        lines = [*workload.setup, *([command] if isinstance(command, str) else ())]
        words = [*(() if isinstance(command, str) else command), *workload.args]
        self.learn_command(words)
        for line in lines:
            self.learn_line(line)
        in_the_open = " ".join([workload.name, workload.match or "", *lines, *words])
        for name, value in workload.env.items():
            self._learn_variable(name, value)
            if looks_random(value) or value not in in_the_open:
                self._learn_unless_a_setting(name, value)

    def _learn_variable(self, name: str, value: str) -> None:
        for secret in _secrets_of_variable(name, value):
            self.learn(secret)

    def _learn_unless_a_setting(self, name: str, value: str) -> None:
        is_path = _PATH.fullmatch(value) and (_is_a_file(value) or not looks_random(value))
        is_setting = _SETTING_NAME.match(name) or _SETTING_VALUE.fullmatch(value) or is_path
        if len(value) >= _SHORTEST_GUESS and not is_setting:
            self.learn(value, f"${{{name}}}")  # it may be harmless, so the reader gets its name

    def __call__(self, text: str) -> str:
        spans = secret_spans(text)
        return self._masked(text, spans, _guesses(text, spans))

    def first_secret(self, text: str) -> Span | None:
        """For refusing what cannot be masked, so a short value, which may be chance, is not one."""
        known = (value for value in self.secrets if len(value) >= _SHORTEST_GUESS)
        spans = [*secret_spans(text), *(span for value in known for span in _places(value, text))]
        return min(spans, default=None)

    def in_json(self, document: Any) -> Any:
        """A copy. What one of its texts shows to be a secret is masked in the others too."""
        spans: dict[str, list[Span]] = {}

        def note(text: str) -> str:
            if text not in spans:
                spans[text] = secret_spans(text)
            return text

        _with_texts(document, note)
        guesses = [value for text, own in spans.items() for value in _guesses(text, own)]
        guesses = guesses[:_MOST_GUESSES]
        masked = {text: self._masked(text, own, guesses) for text, own in spans.items()}
        return _with_texts(document, masked.__getitem__)

    def in_record(self, record: R) -> R:
        document = record.model_dump(mode="json")
        masked = self.in_json(document)
        return record if masked == document else record.model_validate(masked)

    def command_line(self, words: Sequence[str]) -> str:
        """For a shell. A secret is read from the variable that holds it, if one does."""
        secrets = self.secrets
        return " ".join(
            _shell_word(word, [*spans, *(s for value in secrets for s in _places(value, word))])
            for word, spans in zip(words, spans_by_word(words), strict=True)
        )

    def _masked(self, text: str, spans: Iterable[Span], guesses: Iterable[str]) -> str:
        stand_ins = dict.fromkeys(spans, MASK)
        for value, stand_in in (self._known | dict.fromkeys(guesses, MASK)).items():
            if value in text:
                stand_ins |= dict.fromkeys(_places(value, text), stand_in)
        return _replaced(text, stand_ins)


def masker_for(*workloads: Workload) -> Masker:
    """One that also knows the secrets which these workloads' trials were given."""
    masker = Masker()
    for workload in workloads:
        masker.learn_workload(workload)
    return masker


def without_secrets(text: str) -> str:
    """`text` with the logins and tokens in its addresses masked, and all else as it is."""

    def mask(address: re.Match[str]) -> str:
        return _replaced(address[0], dict.fromkeys(token_spans(address[0]), MASK))

    text = re.sub(r"(?<=://)[^/\s]+@", f"{MASK}@", re.sub(r"://[^\s\"]+", mask, text))
    return CONDA_TOKEN.sub(f"/t/{MASK}", text)


def without_homes(text: str) -> str:
    return re.sub(r"(?<![\w/.])/(?:(?:home|Users)/[\w.@-]+|root(?![\w.@-]))", "~", text)


def has_login(text: str) -> bool:
    return bool(re.search(r"https?://[^/\s$]+@", text) or CONDA_TOKEN.search(text))


def _replaced(text: str, stand_ins: Mapping[Span, str]) -> str:
    parts, position = [], 0
    for start, end in _joined(stand_ins):
        parts += [text[position:start], stand_ins.get((start, end), MASK)]
        position = end
    return "".join(parts) + text[position:]


@lru_cache(maxsize=4096)
def _secrets_of_variable(name: str, value: str) -> tuple[str, ...]:
    """Its whole value, or a part such as the password in an address."""
    is_whole = is_secret(name, value) and not _is_a_file(value)
    parts = (value[start:end] for start, end in secret_spans(value) if end - start >= 6)
    return (*([value] if is_whole else []), *parts)


def _is_a_file(value: str) -> bool:
    return value.startswith(("/", "~/", "./")) and os.path.exists(os.path.expanduser(value))


def _guesses(text: str, spans: Iterable[Span]) -> list[str]:
    values = dict.fromkeys(text[start:end] for start, end in spans)
    likely = (v for v in values if len(v) >= _SHORTEST_GUESS and not re.fullmatch(r"[a-z_.]+", v))
    return list(likely)[:_MOST_GUESSES]


def _places(value: str, text: str) -> Iterator[Span]:
    start = text.find(value)
    while start >= 0:
        end = start + len(value)
        before = re.sub(r"\dm|\\n", "", text[max(0, start - 2) : start])[-1:]  # a colour, or \n
        if len(value) >= _UNMISTAKABLE or not (before.isalnum() or text[end : end + 1].isalnum()):
            yield start, end
        start = text.find(value, end)


def _joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap as one."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


@lru_cache(maxsize=1024)
def _is_own(key: object) -> bool:
    return bool(_OWN_KEYS.fullmatch(str(key)))


def _with_texts(value: Any, change: Callable[[str], str], is_in_a_lock: bool = False) -> Any:
    """Of a lock only the addresses are changed, or it would no longer be one."""
    if isinstance(value, str):
        return value if is_in_a_lock and "://" not in value else change(value)
    if isinstance(value, Mapping):
        return {
            key: each
            if _is_own(key) and not isinstance(each, Mapping)
            else _with_texts(each, change, is_in_a_lock or key == "lock")
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [_with_texts(each, change, is_in_a_lock) for each in value]
    return value


def _shell_word(word: str, secrets: Iterable[Span]) -> str:
    parts, text, position = [], "", 0
    for start, end in _joined(secrets):
        text += word[position:start]
        if name := _variable_holding(word[start:end]):
            parts += [shlex.quote(text) if text else "", f'"${name}"']
            text = ""
        else:
            text += PLACEHOLDER
        position = end
    text += word[position:]
    return "".join(parts) + (shlex.quote(text) if text or not parts else "")


def _variable_holding(value: str) -> str | None:
    names = [n for n, own in os.environ.items() if own == value and n.isidentifier() and n != "_"]
    return max(names, key=lambda n: bool(certainty_of(n)), default=None)
