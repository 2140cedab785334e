"""Compares the speed of a real stack with its own, 20 times, while the machine is loaded.

The two sides differ only in a package that is never imported. Twice as many comparisons run side
by side as there are cores.
"""

import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measuring import Target, conclude, cudamatrix

COMPARISONS = 20
SCRIPT = "import torch\nx = torch.ones(64, 64)\nfor _ in range(3000):\n    (x @ x).tanh()\n"
SIDES = "--torch=1.6.0", "--engine=local", "--package", "six", "1.15.0", "1.16.0"


def compare(_: int) -> tuple[str, int]:
    with tempfile.TemporaryDirectory() as name:
        Path(name, "work.py").write_text(SCRIPT)
        words = "bisect", "--json", *SIDES, "--symptom=slow", "--script=work.py"
        done = cudamatrix(Path(name), *words, env={"OMP_NUM_THREADS": "1"}, code=None)
    found = json.loads(done.output)
    return found["verdict"], found["trials"]


def measure() -> Iterator[Target]:
    with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as pool:
        found = list(pool.map(compare, range(COMPARISONS)))
    verdicts = Counter(verdict for verdict, _ in found)
    print(f"{dict(verdicts)}, {sum(trials for _, trials in found) / COMPARISONS:.0f} trials each")
    yield Target("called a change", verdicts["regression"] + verdicts["fix"], most=1)


if __name__ == "__main__":
    sys.exit(conclude(measure()))
