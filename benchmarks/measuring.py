"""What the benchmarks share: running cudamatrix, and holding a figure against its target."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Done:
    output: str
    seconds: float
    megabytes: float
    """The most memory that it, or any one of its children, held."""


def cudamatrix(
    folder: Path, *words: str, env: Mapping[str, str] | None = None, code: int | None = 0
) -> Done:
    search = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-m", "runner", *words],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": search, **(env or {})},
            stdout=output,
            stderr=errors,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - started, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if code not in (None, process.returncode):
            sys.exit(
                f"`{words[0]}` ended with {process.returncode}.\n{errors.read()}{output.read()}"
            )
        return Done(output.read(), seconds, usage.ru_maxrss * 1024 / 1e6)


@dataclass(frozen=True)
class Target:
    text: str
    figure: float
    least: float = -math.inf
    most: float = math.inf


def conclude(targets: Iterable[Target]) -> int:
    """Prints each as it is measured. Returns the exit code."""
    missed = 0
    for target in targets:
        is_met = target.least <= target.figure <= target.most
        bound = (
            f"at most {target.most}" if target.least == -math.inf else f"at least {target.least}"
        )
        print(
            f"{target.text}: {target.figure:.2f} ({bound}){'' if is_met else ' MISSED'}", flush=True
        )
        missed += not is_met
    return min(missed, 1)
