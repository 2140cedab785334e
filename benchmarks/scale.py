"""Memory under large inputs, and growth with the number of stacks. Usage: [PART]...

The parts are `output`, `image`, `trials` and `stacks`. Stored results are copies of a real trial.
"""

import json
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from benchmarks.build_speed import new_site, plain_build
from benchmarks.measuring import Done, Target, conclude, cudamatrix
from runner.model.stored import StoredResult
from runner.model.trial import TrialResult
from runner.stacks.builds import catalogue
from runner.store.lines import Row, Stored
from runner.store.results import open_store

HERE = ["--device=cpu", "--env", sys.prefix]
FAILS = "echo 'RuntimeError: CUDA error: unspecified launch failure'; exit $((CUDAMATRIX_SEED % 2))"


def memory(text: str, done: Done) -> Target:
    return Target(f"{text}, in {done.seconds:.0f} s; MB", done.megabytes, most=300)


def output(folder: Path) -> Iterator[Target]:
    command = "yes 'step 1, loss 0.5' | head -c 1000000000"
    yield memory(
        "run, printing 1 GB", cudamatrix(folder, "run", *HERE, "--trials=1", "--", command)
    )


def image(folder: Path) -> Iterator[Target]:
    with new_site() as site:
        dockerfile = f"FROM {site.base}\nRUN head -c 5G /dev/urandom >/large # {site.mark}"
        name = plain_build(f"{site.base}-large", dockerfile)
        flags = ["--device=cpu", "--image", name]
        yield memory("run, in a 5 GB image", cudamatrix(folder, "run", *flags, "--", "true"))
        yield memory(
            "share save of it", cudamatrix(folder, "share", "save", "a.tar", "--allow-cpu")
        )
        yield memory("share pull of it", cudamatrix(folder, "share", "pull", "a.tar"))


def fill_store(folder: Path, stacks: int, trials: int) -> None:
    """`trials` for each stack. Half of them fail, each with a line of its own."""
    cudamatrix(folder, "run", *HERE, "--trials=2", "--", FAILS)
    with open_store(folder) as store:
        _, *samples, answer = (row.record for row in store.rows())
        assert isinstance(answer, StoredResult)

        def copies() -> Iterator[Stored]:
            cells = []
            for number in range(stacks):
                stack = answer.cells[0].stack.model_copy(update={"id": f"stack{number}"})
                own = {"stack": stack, "reuse_key": stack.id}
                cells.append(answer.cells[0].model_copy(update=own))
                for seed in range(trials):
                    trial, mark = samples[seed % 2], str(uuid.uuid4())
                    assert isinstance(trial, TrialResult)
                    failure = trial.failure and trial.failure.model_copy(update={"line": mark})
                    seen = trial.observation.model_copy(update={"log": "step\n" * 200})
                    changes = {"id": mark, "seed": seed, "failure": failure, "observation": seen}
                    yield trial.model_copy(update=own | changes)
            yield answer.model_copy(update={"id": "copies", "cells": tuple(cells)})

        store.merge(Row(each, each.model_dump_json()) for each in copies())


def trials(folder: Path) -> Iterator[Target]:
    fill_store(folder, stacks=100, trials=1000)
    (other := folder / "other").mkdir()
    for place, words, code in (
        (folder, ["run", *HERE, "--", "true"], 0),
        (folder, ["report"], 0),
        (folder, ["share", "export", "out", "--allow-cpu"], 3),
        (folder, ["report", "--output", "all.jsonl"], 0),
        (other, ["merge", "../all.jsonl"], 0),
    ):
        name = " ".join(words[:3] if words[0] == "report" else words[:1])
        yield memory(f"{name}, with 100,000 trials", cudamatrix(place, *words, code=code))


def stacks(folder: Path) -> Iterator[Target]:
    builds = [b for b in catalogue.builds() if b.framework == "torch" and b.source != "conda-forge"]
    entries = [{"torch": b.version, "cuda": b.cuda, "python": p} for b in builds for p in b.pythons]
    entries = [entry for entry in entries if entry["python"] not in ("2.7", "3.5")]
    seconds: dict[str, list[float]] = {"list": [], "report": []}
    for number in (30, 300):
        (place := folder / str(number)).mkdir()
        fill_store(place, number, trials=18)
        (place / "matrix.yaml").write_text(json.dumps({"stacks": entries[:number]}))
        for command, times in seconds.items():
            times.append(min(cudamatrix(place, command).seconds for _ in range(3)))
    for command, (few, many) in seconds.items():
        text = f"{command}: {few:.2f} s for 30 stacks, {many:.2f} s for 300; growth"
        yield Target(text, many / few, most=10)


def measure(names: list[str]) -> Iterator[Target]:
    parts = {part.__name__: part for part in (output, image, trials, stacks)}
    for name in names or parts:
        with tempfile.TemporaryDirectory() as folder:
            yield from parts[name](Path(folder))


if __name__ == "__main__":
    sys.exit(conclude(measure(sys.argv[1:])))
