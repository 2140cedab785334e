"""Telling a secret by its look: by the name before it, its place in an address, or its shape.

Logs can be long and hold anything, so each pattern starts at a fixed word and is bounded.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

Span = tuple[int, int]
Certainty = Literal["sure", "likely", "possible"]
"""Of a name. A bare `token` is as often a word of a sentence, and a `key` that of a dict."""

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"\w*(token|secret|password|passwd|passphrase|apikey|accesskey|secretkey|privatekey)"
    r"|credentials?|creds|auth|authorization|cookie"
)
_SHORT_FORMS = {"key", "pass", "pwd", "pw", "pat"}
_KINDS_OF_KEY = re.compile(
    r"api|access|secret|private|license|account|auth|encryption|signing|master|subscription|wandb"
)
_KINDS_OF_TOKEN = re.compile(
    r"pad|eos|bos|unk|sep|cls|mask|special|start|end|stop|next|last|first|per|max|min|num|new|"
    r"image|blank|prev|input|output|target|pred|predicted|class|instance|placeholder|initializer|sos|eot"
)
_ABOUT_A_SECRET = re.compile(
    r"file|path|dir|url|uri|ids?|name|type|len|length|size|count|limit|mode|method|sock|enabled|"
    r"user|username|header|endpoint|provider|helper|timeout|backend"
)
_HARMLESS = re.compile(r"gpg|pgp|public|pub|tiktoken")
_SWITCH = re.compile(r"-+(no|use|with|without|skip|ask|disabled?|enabled?)[-_]")

_KEYWORD = re.compile(rb"token|secret|pass|key|cred|auth|cookie|pw|_pat")
_NAME_BEFORE = re.compile(r"[\w.-]*", re.ASCII)
_NAME_AFTER = re.compile(r"[\w-]{0,60}", re.ASCII)
_LONGEST_NAME = 80
_COLOUR = r"(?:\x1b\[[\d;]{0,20}m){0,3}"
_VALUE = re.compile(
    rf"""(?:\\?["']\]?)?{_COLOUR}(?P<sign>[ \t]{{0,40}}[=:][ \t]{{0,40}}|, (?=["'])|[ \t]{{1,4}})"""
    rf"""{_COLOUR}(?:b?\\?(?P<quote>["'])(?P<quoted>[^\n]{{1,4096}}?)\\?(?P=quote)"""
    r"""|["']?(?P<bare>[^\s"'\x1b]{1,4096}))"""
)
_SCHEME = re.compile(r"(?i)(bearer|basic|token|digest|negotiate|api-?key) +([^\s\"'\\]+)")
_PLACEHOLDER = re.compile(
    r"""["']*(\*\*\*|<[^<>]*>|\$\{\w+[}:]|\$\(|`|\$[A-Z_][A-Z\d_]*(?![^\s"';&/@])|\{\w*\}(?!\w)|\[[A-Za-z]+\]|%s)"""
    r"|(?i:none|null|true|false|yes|no|on|off|unset|required|optional)\W*$|\W*$"
)
_NUMBER = re.compile(r"[-+]?[\d.,]{1,15}(e[-+]?\d+)?[a-z/%]{0,5}\W*")
_VERSION = re.compile(r"=$|=\d|\d+\.\d+[.=]")  # as in google-auth==2.6 and its like
_FILE = re.compile(r"(~|\.{0,2})/[\w./-]*|[\w./-]+\.(json|ya?ml|toml|txt|pem|ini|env)")
_CODE = re.compile(
    r"\(?[A-Za-z_][\w.]*[(\[]|[a-z_.]+[,)]|(args|self|cfg|config|opts?|os)\.[a-z_]+$"
)
_LETTERS_AND_DIGITS = re.compile(r"(?=.*\d[A-Za-z])[^\s_./-]{8,}|[A-Za-z]{6,}\d{2,}\W*")
_WORD = re.compile(r"\W*([A-Z]?[a-z]{1,15}|[A-Z_]+)\W*")

_SHAPES = re.compile(
    r"hf_[A-Za-z0-9]{30,}|api_org_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}"
    r"|gl(?:pat|dt|rt|cbt)-[\w-]{20,}(?:\.[\w-]+)*|sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}"
    r"|xox[abeprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|ya29\.[\w-]{20,}"
    r"|pypi-Ag[\w-]{30,}|npm_[A-Za-z0-9]{30,}|dckr_pat_[\w-]{20,}|nvapi-[\w-]{30,}"
    r"|wandb_v1_\w{30,}|dapi[0-9a-f]{32}|eyJ[\w-]{8,200}\.[\w-]{8,}\.[\w-]*",
    re.ASCII,
)
_IN_CONTEXT = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n)*((?:[A-Za-z0-9+/=]{4,}(?:\s{1,9}|\\n)?)+)",
        r"Bearer +((?=[A-Za-z_.~+/-]{0,60}\d)[\w.~+/=-]{8,})",
        r"://[\w.-]{0,80}:(?!\d+[/?])([^\s\"']{1,200})@[\w-]",  # a password with / or # in it
        r"--wandb[ =]([0-9a-z]{40})\b",
        r"/services/T\w+/B\w+/(\w{16,})",  # Slack
        r"/webhooks/\d+/([\w-]{16,})",
        r"/bot(\d+:[\w-]{30,})",
        r"curl [^\n]{0,200}?(?:-u|--user)[ =]?[\"']?[^\s:\"']{1,80}:([^\s\"']+)",
        r"(?:login [^\n]{0,200}?|sshpass )(?<= )-p +[\"']?([^\s\"']+)",
        r"login (?:--\S{1,30} ){0,3}[\"']?((?=[A-Za-z_-]{0,60}\d)\w[\w-]{11,})(?![\w./:-])",
    )
]
_ADDRESS = re.compile(r"://(?:(?P<login>[^/\s\"']{1,2000})@)?(?P<rest>[^\s\"'<>?#]{0,2000})")
_PARAMETER = re.compile(
    r"(?<!&)[?&](?:amp;)?(?:([\w.-]{1,60})=(?!=))?([^\s&#\"'`<>\\]*[^\s&#\"'`<>\\).,;:])"
)
_SECRET_PARAMETER = re.compile(
    r"(?i).*(token|secret|passw|pwd|(?<!de)sig|key(?!word)|auth(?!or\b)|credential|jwt).*"
    r"|(.*[-_])?(code|sas|hmac|ticket)"
)
_NAMES_CONTENT = re.compile(
    r"(?i)id|at|path|file\w*|version\w*|.*(sha\d*|md5|hash|digest|rev|revision|ref|commit|name)"
)
_LONG_WORD = re.compile(r"(?=\D*\d)[\w%+=-]{20,}(\)|$)")
CONDA_TOKEN = re.compile(r"/t/([\w-]{12,})(?=/)")


def looks_random(text: str) -> bool:
    """Whether a long run of its letters and digits is no word."""
    return any(
        len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z]{2}", run)) >= 3
        for run in re.findall(r"[A-Za-z0-9]{16,}", text[:400])
    )


@lru_cache(maxsize=4096)
def certainty_of(name: str) -> Certainty | None:
    """That what goes by this name is a secret."""
    words = [word.lower() for word in _WORDS.findall(name)]
    if not words or any(map(_HARMLESS.fullmatch, words)) or _ABOUT_A_SECRET.fullmatch(words[-1]):
        return None
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if last == "token" and _KINDS_OF_TOKEN.fullmatch(before):
        return None
    if last in _SHORT_FORMS:
        is_variable = name.isupper() and bool(before)
        if _KINDS_OF_KEY.match(before) or (is_variable and last != "key"):
            return "sure"
        return "likely" if is_variable else "possible"
    if _SECRET_WORD.fullmatch(last):
        return "likely" if name.lstrip("-") in ("token", "auth", "Token") else "sure"
    if any(map(_SECRET_WORD.fullmatch, words)):  # as in TOKEN_FOR_CI, but also token_dropout
        return "likely" if name.isupper() else "possible"
    return None


def is_placeholder(value: str) -> bool:
    """Whether it only stands for a secret, or says that there is none."""
    return bool(_PLACEHOLDER.match(value))


def is_number(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value))


def secret_spans(text: str, *, is_command: bool = False) -> list[Span]:
    """They may overlap. In a command, unlike a log, even a plain word after --token is one."""
    spans = [*_named(text, is_command), *_in_addresses(text), *token_spans(text)]
    spans += [found.span(1) for pattern in _IN_CONTEXT for found in pattern.finditer(text)]
    return [(start, end) for start, end in spans if not is_placeholder(text[start:end])]


def token_spans(text: str) -> list[Span]:
    """The tokens and signatures that an address can hold, known by their name or their shape."""
    spans = [*_shaped(text), *(found.span(1) for found in CONDA_TOKEN.finditer(text))]
    for found in _PARAMETER.finditer(text):
        name, value = found[1] or "", found[2]
        is_random = _LONG_WORD.match(value) or (name and looks_random(value))
        if is_secret_parameter(name) or (is_random and not _NAMES_CONTENT.fullmatch(name)):
            spans.append(found.span(2))
    return [(start, end) for start, end in spans if not is_placeholder(text[start:end])]


def is_secret_parameter(name: str) -> bool:
    return certainty_of(name) in ("sure", "likely") or bool(_SECRET_PARAMETER.fullmatch(name))


def spans_by_word(words: Sequence[str]) -> list[list[Span]]:
    """Of a command's arguments, in which a secret may hold spaces and quotes."""
    spans, start, found = secret_spans(" ".join(words), is_command=True), 0, []
    for word in words:
        end = start + len(word)
        own = [(a - start, min(b, end) - start) for a, b in spans if start <= a < end]
        name, equals, _ = word.partition("=")
        is_one_value = equals and re.fullmatch(r"-[\w.-]+=.*|[+\w.-]+=\S*", word)
        whole = len(name) + 1 if is_one_value else 0
        found.append([(a, len(word) if a == whole else b) for a, b in own])
        start = end + 1
    return found


def _named(text: str, is_command: bool) -> Iterator[Span]:
    folded, position = text.encode("ascii", "replace").lower(), 0  # a byte for each character
    while keyword := _KEYWORD.search(folded, position):
        backwards = text[max(position, keyword.start() - _LONGEST_NAME) : keyword.start()][::-1]
        start = keyword.start() - _length(_NAME_BEFORE, backwards, 0)
        position = keyword.end() + _length(_NAME_AFTER, text, keyword.end())
        name = text[start:position]
        found = certainty_of(name) and _VALUE.match(text, position)
        if found and _has_a_value(text, start, found["sign"]):
            span = _secret_value(name, found, is_command)
            position = span[1] if span else position
            yield from filter(None, [span])


def _has_a_value(text: str, start: int, sign: str) -> bool:
    """Not a file or a variable that is only named. An address's parameters are read elsewhere."""
    before = text[max(0, start - 2) : start]
    if sign == "=":
        return before == "&&" or not before.endswith(("?", "&"))
    return not before.endswith(("/", "$", "${"))


def _length(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return len(found[0]) if found else 0


def _secret_value(name: str, found: re.Match[str], is_command: bool) -> Span | None:
    group = "quoted" if found["quoted"] else "bare"
    start, value, sign = found.start(group), found[group], found["sign"]
    if name.lower().endswith("authorization") and (login := _SCHEME.match(found.string, start)):
        return login.span(2)
    if name.lower().endswith("cookie") and "=" in value and group == "bare":
        return start, start + len(found.string[start : start + 4096].partition("\n")[0])
    is_assigned, is_flag = "=" in sign or ":" in sign, name.startswith("-")
    if group == "bare":
        is_code = _CODE.match(value) or (sign == " = " and re.fullmatch(r"[A-Za-z_.]+", value))
        if is_code and not (name.isupper() or is_flag or is_command):  # as a traceback quotes it
            return None
        value = re.sub(r"(&&.*|[,;)\]}]+)$", "", value)
    is_switch = not is_assigned and (value.startswith("-") or _SWITCH.match(name))
    is_usage_line = is_flag and value == name.strip("-").replace("-", "_").upper()
    if is_switch or is_usage_line or (not is_flag and _VERSION.match(value)):
        return None
    is_given = sign == "=" or (is_assigned and group == "quoted") or (is_flag and is_command)
    if is_given or is_assigned or is_flag:
        is_one = is_secret(name, value, is_given, is_command)
    else:
        is_one = certainty_of(name) != "possible" and looks_random(value) and value[0] != "/"
    return (start, start + len(value)) if is_one else None


def is_secret(name: str, value: str, is_given: bool = True, is_command: bool = True) -> bool:
    """`is_given` is for NAME=value and its like, as against what may be a sentence."""
    if (certainty := certainty_of(name)) is None:
        return False
    if certainty == "possible":
        is_flag = is_command and name.startswith("-") and _LETTERS_AND_DIGITS.fullmatch(value)
        is_likely = is_flag and _WORDS.findall(name)[-1] in _SHORT_FORMS
        return bool(is_likely or looks_random(value)) and not value.startswith(("/", "./"))
    if _FILE.fullmatch(value) and not (looks_random(value) or re.search(r"[A-Z]{4}", value)):
        return False
    if is_number(value):
        return len(value) >= 4 if "pass" in name.lower() else value.isdigit() and len(value) >= 10
    if certainty == "likely" and (name.isupper() or not is_command):
        return len(value) >= 8 and not _WORD.fullmatch(value)
    return is_given or (len(value) >= 6 and not _WORD.fullmatch(value))


def _in_addresses(text: str) -> Iterator[Span]:
    for found in _ADDRESS.finditer(text):
        if found["login"]:
            user, _, password = found["login"].partition(":")
            if password:
                yield found.end("login") - len(password), found.end("login")
            is_http = text.endswith(("http", "https"), 0, found.start())
            if (is_http and password in ("", "x-oauth-basic")) or looks_random(user):
                yield found.start("login"), found.start("login") + len(user)
        # Some indexes take their token as a folder. One in a single case is rather a hash.
        for folder in re.finditer(r"(?<=/)[\w-]{16,}(?=/)", found["rest"]):
            name = folder[0]
            if name not in (name.lower(), name.upper()) and looks_random(name):
                yield found.start("rest") + folder.start(), found.start("rest") + folder.end()


def _shaped(text: str) -> Iterator[Span]:
    for found in _SHAPES.finditer(text):
        before = text[max(0, found.start() - 2) : found.start()]
        # As in task-specific-..., unless the letter ends a colour or an escaped line break.
        is_in_a_word = before[-1:].isalnum() and not re.fullmatch(r"\dm|\\n", before)
        if not is_in_a_word and not re.fullmatch(r"sk(-[a-z]{1,15})+", found[0]):
            yield found.span()
