"""The GPUs that a line names."""

import re
from collections.abc import Iterator

from runner.bug_reports.forms import Rank
from runner.diagnosis.gpu_names import is_listed, recognise

_FLAGS = re.IGNORECASE | re.ASCII
_BRAND = r"(?:nvidia|g[a-z]?force|te[sl]{2}a|quadro|jetson(?: agx)?|grid|dgx)(?:\((?:r|tm)\))?[ -]?"
_MODEL = (
    r"(?:[gr]tx[ -]?)?titan(?:[ -]?(?:rtx|xp|x|v|black|z)\b)?(?: \((?:pascal|maxwell)\))?"
    r"|(?:[gr]tx|gt)[ -]?(?:pro ?)?a?\d{3,4}(?:mx?)?|mx ?\d{3}"
    r"|(?P<short>(?:g[bhpv]|[abhklmptv])\d{1,4}[cdgmsx]?)"
    r"|(?P<bare>(?:10|16|20|30|40|50)[3-9]0|\d{3,4}(?=m|[ -]?ti))(?:mx?)?"
    r"|(?P<board>xavier|orin|nano|tx[12]|thor|spark)"
)
_TAIL = (
    r"(?P<variant>[ -]?(?:ti|super)(?![a-z])|[sd](?![a-z]))?"
    r"(?:[ -](?:super|sxm\d?|pcie|nvl|hbm\de?|dgxs|\d{1,3}gb?|laptop(?: gpu)?"
    r"|mobile|(?:with )?max-q(?: design)?"
    r"|ada(?: generation)?|blackwell|(?:workstation|server) edition|nano|nx)(?![a-z\d]))*"
)
_GPU = re.compile(
    rf"(?<![a-z\d.#=_])(?P<brand>(?:{_BRAND})+)?(?:{_MODEL}){_TAIL}(?![a-z\d]|\.\d)", _FLAGS
)
_BESIDE_THE_NAME = re.compile(
    r"gpu(?=\d{4})|\b\dx\d(?=[a-z])|\b\d ?[x*](?=[a-z]+ ?\d|\d{4})|(?<=\d|i)x\d\b", _FLAGS
)
_SMI_ROW = re.compile(r"(?:^|\| )\d{1,2} ([A-Z].{2,40}?) (?:On|Off|WDDM|TCC) \|")
_PRINTED = re.compile(
    r"\bGPU ?\d[\d, ]*:? |Product Name|CUDA:\d \(|with CUDA capability|device_name|name=", _FLAGS
)
_LABELLED = re.compile(
    r"(?:gpu|card|device|hardware|显卡)[\w ()/]{0,30}[:|]|^gpu $|CUDA:\d \($", _FLAGS
)
_ABOUT_GPUS = re.compile(r"gpu|card|cuda|nvidia|torch|显卡|卡", _FLAGS)
_BEFORE_A_CARD = re.compile(
    r"(?:\b(?:on|with|using|use|colab|kaggle|aws|our|my|an?|the|two|dual|single|is|and|or|\dx)"
    r"|[+:,(/x*\u4e00-\u9fff]|^-?) *$",
    _FLAGS,
)
_BEFORE_A_NUMBER = re.compile(
    r"(?:(?<![\w.])\d{1,3}|line|size|port|epoch|step|iter\w*|pid)\W*$", _FLAGS
)
_COUNTS_SOMETHING = re.compile(
    r" ?(?:[x*/%:]|[mk]i?b|m?s\b|images|samples|steps|iter|epoch|tokens|frames|lines|pixels|p\b)",
    _FLAGS,
)
_UNMISTAKABLE = re.compile(r"(?:[abhpv][1-8]00|k80|a[2-6]000|a10g|l40s|g[bhpv]\d{2,3}\b)", _FLAGS)
_A_SERIES = re.compile(r"(?:rtx|gtx) ?(?:[23]000(?! ada)|\d+[ -]?series)", _FLAGS)
_MEANS_MORE = re.compile(r"l2|a2|m4|m6|k2|p[46]|m10|p10\d|[tp][4-6]\d0", _FLAGS)


def gpus_in(text: str, is_prose: bool) -> Iterator[tuple[str, Rank, int]]:
    """Each name as it is written, how far to trust it, and where it starts."""
    if row := _SMI_ROW.search(text):
        card = recognise(row[1])
        if card and not card.name.endswith("..."):
            yield row[1].rstrip(".- "), Rank.PRINTED, 0
        elif card:
            yield row[1], Rank.HINT, 0
        return
    if text.startswith("| ") and re.search(r"MiB|\dW\b", text):
        return
    text = _BESIDE_THE_NAME.sub(lambda extra: ":".ljust(len(extra[0])), text)
    for match in _GPU.finditer(text):
        before = text[max(0, match.start() - 60) : match.start()]
        if text.startswith("...", match.end()) and recognise(match[0] + "...") != recognise(
            match[0]
        ):
            continue
        rank = Rank.LISTED if _LABELLED.search(before) else Rank.PROSE
        if _is_a_card(match, before, rank is Rank.LISTED, is_prose) and recognise(match[0]):
            is_printed = _PRINTED.search(text) and not match["bare"]
            yield match[0], Rank.PRINTED if is_printed else rank, match.start()


def _is_plainly_a_card(match: re.Match[str]) -> bool:
    is_called_one = re.match(r"s? (?:gpus?|cards?)\b", match.string[match.end() :], _FLAGS)
    return bool(is_called_one or _UNMISTAKABLE.match(match[0]))


def _is_a_card(match: re.Match[str], before: str, is_labelled: bool, is_prose: bool) -> bool:
    """A bare 3090 or T4 needs more than its looks."""
    text = match.string
    if _A_SERIES.match(text, match.start()):
        return False
    if match["brand"] or not (match["short"] or match["bare"] or match["board"]):
        return True
    if match["board"]:
        return is_labelled and match[0].lower() not in ("nano", "spark")
    if match["short"] and (not is_listed(match[0]) or _is_plainly_a_card(match)):
        return is_listed(match[0])
    if match["bare"] and (match["variant"] or "").strip(" -").lower() in ("ti", "super"):
        return True
    if _COUNTS_SOMETHING.match(text, match.end()) or _MEANS_MORE.fullmatch(match[0]):
        return False
    if re.fullmatch(r"GPU [\d,]+ ", before) or (match["short"] and not before and is_prose):
        return True
    if not _BEFORE_A_CARD.search(before) or _BEFORE_A_NUMBER.search(before):
        return False
    return is_labelled or is_prose or bool(_ABOUT_GPUS.search(text)) or before.strip() == ":"
