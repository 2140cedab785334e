"""Going on with a command that was interrupted or killed, when the same one is given again."""

import os
import secrets
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from runner.engines.choice import Engines
from runner.engines.inherited import inherited_digest
from runner.model.base import digest
from runner.model.events import Emit, Event
from runner.model.owners import is_gone, this_process
from runner.model.stack import Stack
from runner.model.units import count
from runner.store.results import ResultStore


@dataclass(frozen=True)
class RunState:
    """One process's share of a run."""

    store: ResultStore
    run_id: str
    seed: int
    is_resumed: bool = False

    def finish(self) -> None:
        self.store.forget_unfinished(self.run_id)


def variables_for(stacks: Sequence[Stack], engines: Engines) -> str | None:
    """The local engine hands the user's variables on, so with others it is another experiment."""
    is_local = engines.main.name == "local" or any(stack.request.env for stack in stacks)
    return inherited_digest(os.environ) if is_local else None


def take_up(
    plan: object, seed: int | None, is_fresh: bool, store: ResultStore, emit: Emit
) -> RunState:
    """`plan` is all that makes two commands the same."""
    key = digest([plan, seed])
    for run_id, old_seed, owner in store.unfinished(key):
        if is_gone(owner) and is_fresh:
            store.forget_unfinished(run_id)
        elif is_gone(owner) and store.hand_over(run_id, owner, this_process()):
            if trials := store.trials_of_run(run_id):
                text = f"Going on from {count(trials, 'trial')} of a run that did not finish."
                emit(Event("notice", f"{text} --fresh starts over."))
            return RunState(store, run_id, old_seed, is_resumed=True)
    sitting = RunState(store, str(uuid.uuid4()), secrets.randbelow(10**9) if seed is None else seed)
    store.add_unfinished(sitting.run_id, key, sitting.seed, this_process())
    return sitting
