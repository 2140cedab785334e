"""What a piece of a report claims: that something fails, that it works, or only that it might."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.bug_reports.layout import labelled
from runner.model.bug_report import Claim, Line


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.ASCII)


_BOUNDARY = _words(
    r"(?<=[.!?;])(?<!\.\.\.)(?<!e\.g\.)\s|(?<=。)|(?<=[\u4e00-\u9fff],)"
    r"|,? (?=(?:but|however|whereas|while|although|until|"
    r"so I|and (?:then|now))\b)|(?=但|而)|, (?=(?:only|then|we|I)\b)"
)
_OUTPUT = re.compile(
    r'^(?:File "|\[bt\]|frame #|\[(?:pip3?|conda)\]|[|+]|-*> ?\d+ |\d{1,4} \S+ ?=|at )'
    r"|^[\w.]*(?:Error|Exception|Warning)\b ?[:(]|Warning: |Namespace\(|\d%\||it/s"
)
_PROSE = _words(
    r"(?:\b[a-z']+,? ){2}[a-z']+\b|\b(?:works?|fails?|fine|ok|same|using|I|it|my|me)\b"
    r"|[\u3040-\u9fff]{3}"
)
_GOOD = (
    r"fine|well|ok|okay|normal(?:ly)?|correctly|perfect(?:ly)?|smoothly|properly|as expected"
    r"|successfully|great"
)
_TROUBLE = r"(?:problem|issue|error|bug|crash|failure)e?s?"
_WORKS = _words(
    rf"\b(?:(?:work\w*|run\w*|ran|train\w*|is|was|are|be|seems?|goes|went) (?:\w+ )?(?:{_GOOD})"
    r"|works|worked|seems? to (?:work|run)|(?:is|was|it's|got it|now) working"
    rf"|(?:no|without)(?: such| any| this)? {_TROUBLE}"
    r"|(?<!be )(?:fixed|fixes|solved|solves|resolved|resolves|cured|cures)|went away|goes away"
    r"|disappear\w*|(?:is|are|was|seems?) gone|going again|it helped|can (?:solve|fix)"
    r"|did the trick"
    r"|harmless|false alarm"
    r"|warning (?:message )?is (?:incorrect|wrong|misleading|spurious)|(?:safely|can) ignore"
    r"|nothing is (?:\w+ )?wrong|able to run)\b|正常|解决了|已解决|没有?问题"
    r"|可以(?:运行|跑)|就好了|解決し"
)
# An installer resolves versions and a version can be fixed, with nothing cured.
_OF_THE_INSTALLER = _words(
    r"\b(?:pip3?|uv|conda|mamba|poetry|pixi|pdm|installer|solver|resolver|lock ?file|dependenc\w+"
    r"|requirements?)\b (?:\w+ly |then |now |still |is |are )?(?:re)?solve[sd]\b"
    r"(?! (?:it|this|that|(?:the|my) (?:\w+ )?(?:problem|issue|error|bug|crash))\b)"
    r"|\b(?:resolve[sd]|fixed) (?:to|at|as) (?=\S{0,20} ?=*v?\d)|\ba fixed\b|\bfixed seed"
)
_OFFERS_A_CURE = _words(r"\b(?:fix|solution|workaround) (?:\w+ ){0,2}(?:is|was)\b(?! not|n't)")
_NO_TROUBLE = _words(
    r"(?:n't|\bnot|\bnever|no longer) (?:\w+ )?(?:happen|occur|crash|fail|appear|observe|reproduc"
    rf"|(?:get|see|have|encounter|face)\w* (?:\w+ )?{_TROUBLE})|不会?报错|不会出现"
)
_NO_SUCCESS = _words(
    r"(?:n't|\bnot|\bnever|no longer|\bnothing|\bnone|\bneither|\bcannot|\bunable to|\bstopped) "
    r"(?:[\w']+ ){0,3}?(?:work|help|fix|solv|resolv|run|start|able)|no (?:luck|avail)"
    r"|不能|无法|不行|没有?解决"
)
_BREAKS = _words(
    r"\b(?:fail(?:s|ed|ing)?|crash(?:es|ed|ing)|random(?:ly)? crash|die[sd]|hangs?|freezes|throws?"
    r"|raises?|stuck|breaks"
    r"|broken?|blows up|persists?|segfaults?|(?:same|similar|similiar) (?:\w+ )?"
    rf"(?:{_TROUBLE}|thing|here)|still (?:get|got|occur|happen|see|ha[sv])\w*"
    r"|hanging|training stops|takes? (?:\w+ ){0,2}(?:minutes|forever)"
    rf"|(?:get|got|getting|hit|see|seeing|face|facing|encounter\w*|having|ha[dv]e?|into|gives?) "
    rf"(?:\w+ ){{0,3}}{_TROUBLE}|{_TROUBLE} (?:\w+ )?(?:occur|happen|appear)\w*|happens|me too)\b"
    r"|报错|错误|失败|同样的问题|崩溃|エラー"
)
_NO_GPU_FOUND = _words(
    r"is_available(?:\(\))?\W{0,4}(?:\w+ )?false|cuda available ?: (?:no|false)"
    r"|\(gpu\?\): \S+ \(false"
)
_TROUBLE_NAMED = _words(rf"\b{_TROUBLE}\b|fatal|unable|out of|ません")
_OFF_TOPIC = _words(
    r"\bcpu\b|\binstall(?:ation|s|ed) (?:\w+ )?(?:fine|success)|nvidia-smi|^\W*if\b"
)
_ADVICE = _words(
    r"\b(?:you|your|please|should|try|maybe|perhaps|could be|might|recommend\w*"
    r"|suggest\w*|requires?"
    r"|required|needs?|supports?|supported|deprecated|at least|said|says|plan\w*|will be"
    r"|(?:don't|do not) (?:have|own))\b|\?$|建议|试试|需要|要求"
)
_OWN = _words(
    r"(?<!should )(?<!can )(?<!do )(?<!could )\b(?:I"
    r"|we)\b(?!(?:'m| am)? (?:\w+ly |also )?(?:think|guess|"
    r"believe|suspect|suggest|recommend|would|will|should|need|wish|read|saw|heard|plan"
    r"|'d|not sure|"
    r"(?:don't|do not) (?:have|own|think)))|\b(?:my|mine)\b(?! guess)|\b(?:same|similiar|similar) "
    rf"(?:\w+ )?(?:{_TROUBLE}|here)|me too|your (?:installed|system|pytorch|device|gpu has)|我|同样"
)
_DISOWNED = _words(
    r"(?:don't|do not|never) (?:have|own|used?|had) (?:an? |access|(?:py)?torch)"
    r"|\b(?:was|were|been|is) (?:only )?(?:tested|developed) (?:on|with)"
)
_TURN = _words(r"(?:but|until|and then|however)\b")
_FOR_A_WHILE = _words(r"\b(?:for (?:a|an|some|few|\d)|at first|then|until|after|when)")
_CHANGE = _words(
    r"\b(?:(?:up|down)grad|updat|switch|(?:re)?install|pin|revert|roll|chang|tried|mov)|换|降|升"
)
_COMMAND = _words(r"(?:pip3?|conda|uv|mamba) (?:\w+ )?(?:un)?install |--index-url|^torch==")
_HEADING = re.compile(r"#{1,4} .{0,70}|.{0,120}:")
_CURE_HEADING = _words(r"\W*(?:\w+ )?(?:workaround|solution|fix|working \w+|解决方[法案])s?\W*")


@dataclass
class Clause:
    line: Line
    text: str
    is_prose: bool
    claim: Claim | None = None
    is_advice: bool = False
    """A question, a guess or a requirement, whose versions nobody need have run."""
    names_trouble: bool = False

    @property
    def is_first_hand(self) -> bool:
        return self.claim is not None and bool(_OWN.search(self.line.text))

    @property
    def is_personal(self) -> bool:
        return self.is_prose and bool(_OWN.search(self.text))


def clauses_in(lines: Sequence[Line]) -> list[Clause]:
    clauses: list[Clause] = []
    under_cure = False
    for line, text in labelled(lines):
        own = list(_split(line, text))
        if _CURE_HEADING.fullmatch(text):
            under_cure = True
        elif _HEADING.fullmatch(text) and (text[0] == "#" or own[-1].claim or own[-1].is_prose):
            under_cure = own[-1].claim == "works" and text[0] != "#"
        elif any(clause.claim == "fails" for clause in own) or "Traceback" in text:
            under_cure = False
        for clause in own:
            _carry_back(clause, clauses)
            if under_cure and clause is own[-1] and clause.claim is None:
                clause.claim = "works"
            clauses.append(clause)
    for index, clause in enumerate(clauses):
        if clause.claim is None and _is_the_cures_command(clauses, index):
            clause.claim = "works"
    return clauses


def _is_the_cures_command(clauses: Sequence[Clause], index: int) -> bool:
    """A command that stands beside the words "this fixed it" is not what failed."""
    if not _COMMAND.search(clauses[index].text):
        return False
    before = [clause.claim for clause in clauses[max(0, index - 2) : index] if clause.claim]
    after = {clause.claim for clause in clauses[index + 1 : index + 3]} - {None}
    return before[-1] == "works" if before else after == {"works"}


def _carry_back(clause: Clause, earlier: Sequence[Clause]) -> None:
    """In "I went back to 1.4. Now it works", the second sentence speaks for the first."""
    if not (earlier and clause.claim) or re.search(r"\d\.\d|\d{3}", clause.text):
        return
    before = earlier[-1]
    is_same_line = before.line is clause.line
    if is_same_line and before.claim is None and _CHANGE.search(before.text):
        before.claim = clause.claim
    elif (before.claim, clause.claim) == ("works", "fails") and _is_a_while(before, clause):
        before.claim = None  # "it runs fine for an hour, but then it crashes"


def _is_a_while(before: Clause, turn: Clause) -> bool:
    return bool(_TURN.match(turn.text) and _FOR_A_WHILE.search(f"{before.text} {turn.text}"))


def _split(line: Line, text: str) -> Iterator[Clause]:
    if _OUTPUT.search(text) or not _PROSE.search(text):
        claim: Claim | None = "fails" if _NO_GPU_FOUND.search(text) else None
        yield Clause(line, text, False, claim, names_trouble=bool(_TROUBLE_NAMED.search(text)))
        return
    for part in filter(None, _BOUNDARY.split(text)):
        is_advice = bool(_ADVICE.search(part)) and not _OWN.search(part)
        if _DISOWNED.search(part):
            yield Clause(line, "", True)
            continue
        claim = None if is_advice else _claim(part)
        names_trouble = claim is None and bool(_TROUBLE_NAMED.search(part))
        yield Clause(line, part, True, claim, is_advice, names_trouble)


def _claim(text: str) -> Claim | None:
    text = _OF_THE_INSTALLER.sub("", text)
    if _OFFERS_A_CURE.search(text):
        return "works"
    if _NO_SUCCESS.search(text) or _NO_GPU_FOUND.search(text):
        return "fails"
    if _NO_TROUBLE.search(text):
        return None if _OFF_TOPIC.search(text) else "works"
    if _BREAKS.search(_WORKS.sub("", text)):
        return "fails"
    return "works" if _WORKS.search(text) and not _OFF_TOPIC.search(text) else None
