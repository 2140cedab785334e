"""From a report's bytes to each poster's stacks."""

import re
from collections.abc import Sequence

from runner.bug_reports.assembly import PosterClaims, stacks_of
from runner.bug_reports.clauses import Clause, clauses_in
from runner.bug_reports.decoding import decode
from runner.bug_reports.errors import error_in
from runner.bug_reports.forms import Rank
from runner.bug_reports.frameworks import framework_of
from runner.bug_reports.mentions import Mention, mentions_in
from runner.bug_reports.posts import Post, posts_in, texts_in
from runner.bug_reports.snippets import snippet_in
from runner.model.bug_report import NOT_BUILT, Claim, Report, ReportedError, StatedValue

_IN_SPITE_OF_IT = re.compile(
    r"(?i)warning|ignore|harmless|false alarm|nothing|still|anyway|though|despite|actually"
    r"|otherwise|^(?:but|however|although|但)"
)


def read_report(data: bytes, name: str) -> Report:
    by_author: dict[str | None, list[Post]] = {}
    texts = texts_in(decode(data, name), name)
    for post in posts_in(texts):
        by_author.setdefault(post.author, []).append(post)
    each_poster = (_claims_of(posts, not index) for index, posts in enumerate(by_author.values()))
    posters = list(filter(None, each_poster))
    stacks = tuple(stack for claims in posters for stack in stacks_of(claims))
    return Report(
        stacks=stacks if any(stack.said or stack.error for stack in stacks) else (),
        tells_of_failure=any(claims.outcome == "fails" for claims in posters),
        doubts=tuple(
            StatedValue(mention.doubt, mention.clause.line)
            for claims in posters
            for mention in claims.mentions
            if mention.doubt
        ),
        snippet=snippet_in((text.part, text.body) for text in texts),
    )


def _claims_of(posts: Sequence[Post], is_opener: bool) -> PosterClaims | None:
    """Whoever only advises or asks has none, whatever versions they name."""
    title = posts[0].title
    # The title comes last, since the post itself says the same more exactly.
    clauses = [clause for post in posts for clause in clauses_in(post.lines)] + clauses_in(title)
    mentions = [
        mention
        for clause in clauses
        for mention in mentions_in(clause)
        if _counts(mention, is_opener)
    ]
    errors = (error_in(lines) for lines in (*(post.lines for post in posts), title))
    found = [error for error in errors if error]
    error = next((e for e in found if e.cause != "python_error"), found[0] if found else None)
    lines = (*title, *(line for post in posts for line in post.lines))
    framework = framework_of(lines, error)
    mentions = [m for m in mentions if _is_to_the_point(m, framework)]
    has_run = (
        error
        or any(clause.is_first_hand for clause in clauses)
        or any(mention.rank is Rank.PRINTED for mention in mentions)
    )
    if not (is_opener or has_run):
        return None
    had_failure = any(mention.claim == "fails" for mention in mentions)
    outcome = "fails" if had_failure else _outcome(clauses, error, is_opener)
    return PosterClaims(
        poster=posts[0].author,
        is_opener=is_opener,
        outcome=outcome,
        error=error if outcome == "fails" else None,
        mentions=mentions,
        cures=[clause.text for clause in clauses if clause.claim == "works"],
        lines=lines,
        framework=framework,
    )


def _counts(mention: Mention, is_opener: bool) -> bool:
    """An opener who asks whether their card is supported still has that card."""
    is_own_card = is_opener and "gpu" in mention.values
    return not mention.clause.is_advice or mention.rank is Rank.PRINTED or is_own_card


def _is_to_the_point(mention: Mention, framework: StatedValue | None) -> bool:
    """A list of packages often has TensorFlow and JAX beside torch, and only one of them ran."""
    named, own = mention.values.get("framework"), framework.value if framework else None
    return named in (None, own) or not {named, own} & NOT_BUILT.keys()


def _outcome(
    clauses: Sequence[Clause], error: ReportedError | None, is_opener: bool
) -> Claim | None:
    claims = {clause.claim for clause in clauses}
    if "fails" in claims or (error and not error.is_warning):
        return "fails"
    # That something else works does not make a warning harmless.
    cures = [clause.text for clause in clauses if clause.claim == "works"]
    if any(error is None or _IN_SPITE_OF_IT.search(text) for text in cures):
        return "works"
    is_troubled = is_opener and any(clause.names_trouble for clause in clauses)
    return "fails" if error or is_troubled else None
