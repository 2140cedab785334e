"""The secrets in stored results. Release 0.1.0 kept them, so results are masked on the way out."""

import shlex
from collections.abc import Iterable
from contextlib import suppress

from runner.diagnosis.signature import signature_of
from runner.model.secrets import Masker
from runner.model.stored import StoredResult


def learn_stored(masker: Masker, answers: Iterable[StoredResult]) -> None:
    """A replay command shows which arguments are secrets, so that a log can be rid of them."""
    for replay in {cell.replay for answer in answers for cell in answer.cells}:
        masker.learn_line(replay)
        with suppress(ValueError):
            for word in shlex.split(replay):
                if " " in word:  # a line for a shell
                    masker.learn_line(word)
    for secret in masker.secrets:
        masker.learn(signature_of(secret))  # which keeps all of it but its numbers


def masked_replay(masker: Masker, replay: str) -> str:
    with suppress(ValueError):
        words = shlex.split(replay)
        if (masked := masker.command_line(words)) != shlex.join(words):
            return masked
    return masker(replay)
