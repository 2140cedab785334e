"""What it costs to swap a small package beside torch 2, the trial aside. Usage: [ENGINE]...

It bisects two freezes that differ only in `tqdm`, so each later environment is another release.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from benchmarks.measuring import Target, conclude, cudamatrix
from runner.store.results import read_store, store_path

TORCH = "2.5.1"
SCRIPT = "import torch, tqdm\nassert tqdm.__version__ < '4.50'\n"


def measure(engines: list[str]) -> Iterator[Target]:
    for engine in engines:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "work.py").write_text(SCRIPT)
            for end, version in (("good", "4.32.0"), ("bad", "4.66.0")):
                (folder / end).write_text(f"torch=={TORCH}\nnumpy<2\ntqdm=={version}\n")
            ends = ["--good=good", "--bad=bad", "--python=3.11", f"--engine={engine}"]
            found = json.loads(
                cudamatrix(folder, "bisect", "--json", *ends, "--script=work.py").output
            )
            if found["fix"] != ["pip install tqdm==4.49.0"]:
                sys.exit(f"The search went wrong: {found['reason'] or found['fix']}")
            with read_store(store_path(folder)) as store:
                trials = sorted(store.without_logs(), key=lambda trial: trial.finished)
        first = {trial.reuse_key: trial.id for trial in reversed(trials)}
        waits = [
            (trial.finished - before.finished).total_seconds() - trial.observation.duration
            for before, trial in pairwise(trials)
            if first[trial.reuse_key] == trial.id
        ][1:]  # the first is the good end's
        print(f"{engine}: {len(waits)} swaps, median {statistics.median(waits):.2f} s")
        yield Target(f"{engine}, the slowest swap in seconds", max(waits), most=3)


if __name__ == "__main__":
    sys.exit(conclude(measure(sys.argv[1:] or ["local", "docker"])))
