"""Trying again after a fault that may pass, a bounded number of times."""

import time
from collections.abc import Callable
from typing import TypeVar

from runner.engines.base import Engine
from runner.model.errors import PassingFault
from runner.model.events import Event, Progress

T = TypeVar("T")

PAUSES = (1, 4)
"""The seconds before each new attempt."""


def despite_faults(work: Callable[[], T], engine: Engine, progress: Progress) -> T:
    for seconds in PAUSES:
        try:
            return work()
        except PassingFault as fault:
            progress.stop.check()
            if not engine.wait_until_up(progress):
                raise
            pause(str(fault), seconds, progress)
            if not engine.wait_until_up(progress):  # it may only have begun to go down
                raise
    return work()


def pause(reason: str, seconds: float, progress: Progress) -> None:
    progress.emit(Event("warning", f"{reason} Trying again.", progress.subject))
    time.sleep(seconds)
