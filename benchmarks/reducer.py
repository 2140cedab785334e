"""`shrink` beside picire, on real incompatibilities between torch 1.6 and 1.7.

Both get the same file and the same time, and must keep it failing with the same error in one
environment and passing in the other. `shrink` also gets the whole of timm as a project.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from uv import find_uv_bin

from benchmarks.measuring import ROOT, Target, conclude, cudamatrix
from runner.model.settings import Settings
from runner.replay.script import count_statements
from runner.stacks.environments.resolving import python_on_host
from runner.stacks.indexes.sources import Sources

SECONDS = 240
PICIRES_TEST = """#!/bin/sh
echo >> {folder}/runs
timeout 30 {bad}/bin/python "$1" 2>&1 | grep -qFf {folder}/error || exit 1
echo >> {folder}/runs
timeout 30 {good}/bin/python "$1" >/dev/null 2>&1 && cp "$1" {folder}/best
"""
TRAINING = """
import timm, torch
model = timm.create_model("mobilenetv3_small_075", num_classes=10)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
losses = AverageMeter()
for step in range(2):
    images, labels = torch.randn(4, 3, 32, 32), torch.randint(10, (4,))
    optimizer.zero_grad()
    scores = model(images)
    loss = torch.nn.functional.cross_entropy(scores, labels)
    loss.backward()
    optimizer.step()
    losses.update(loss.item())
    top1, top5 = accuracy(scores, labels, topk=(1, 5))
    print(step, losses.avg, top1.item(), top5.item())
"""


def environment(folder: Path, *pins: str) -> Path:
    python = python_on_host(Sources(Settings.from_environment().cache), "3.7")
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    install = [find_uv_bin(), "pip", "install", "-q", "--native-tls", "--compile-bytecode"]
    subprocess.run([*install, f"--python={folder}/bin/python", *pins], check=True)
    return folder


def by_picire(picire: Path, folder: Path, bad: Path, good: Path) -> tuple[int, int, float]:
    """By lines. Returns the statements that are left, the runs and the seconds."""
    first = subprocess.run([bad / "bin/python", "train.py"], cwd=folder, capture_output=True)
    (folder / "error").write_bytes(first.stderr.splitlines()[-1])
    shutil.copy(folder / "train.py", folder / "best")
    (folder / "test").write_text(PICIRES_TEST.format(folder=folder, bad=bad, good=good))
    (folder / "test").chmod(0o755)
    command = ["timeout", str(SECONDS), f"{picire}/bin/picire", "--input=train.py", "--test=test"]
    started = time.monotonic()
    subprocess.run([*command, "--atom=line", "--quiet"], cwd=folder)
    seconds, runs = time.monotonic() - started, len((folder / "runs").read_text())
    return count_statements((folder / "best").read_text()), runs, seconds


def by_shrink(folder: Path, bad: Path, good: Path, *flags: str) -> tuple[int, int, int, float]:
    """Also returns, first, the statements that it began with."""
    stacks = "--env", str(bad), "--against", str(good), "--max-time", str(SECONDS)
    done = cudamatrix(folder, "shrink", "--json", *stacks, *flags, "--", "python", "train.py")
    found = json.loads(done.output)
    return found["statements_before"], found["statements_after"], found["trials"], done.seconds


def folder_with(text: str, folder: Path) -> Path:
    folder.mkdir()
    (folder / "train.py").write_text(text)
    return folder


def main(work: Path) -> int:
    old = environment(work / "old", "torch==1.6.0", "torchvision==0.7.0", "timm==0.1.30")
    new = environment(work / "new", "torch==1.7.0", "torchvision==0.8.1", "timm==0.1.30")
    picire = environment(work / "picire", "picire==21.8", "setuptools")
    timm = next(new.glob("lib/*/site-packages/timm"))
    in_one_file = (timm / "utils.py").read_text() + TRAINING
    inputs = {
        "timm's utils.py and a training loop": (in_one_file, new, old),
        "beams.py": ((ROOT / "examples/tutorial/beams.py").read_text(), old, new),
    }
    for number, (name, (text, bad, good)) in enumerate(inputs.items()):
        folder = folder_with(text, work / str(number))
        before, *ours = by_shrink(folder, bad, good)
        print(f"{name}, {before} statements")
        for tool, (left, runs, seconds) in (
            ("shrink", ours),
            ("picire", by_picire(picire, folder, bad, good)),
        ):
            print(f"  {tool}: {left} left, after {runs} runs and {seconds:.0f} s", flush=True)
    project = folder_with(f"from timm.utils import AverageMeter, accuracy{TRAINING}", work / "all")
    shutil.copytree(timm, project / "timm", ignore=shutil.ignore_patterns("__pycache__"))
    before, left, _, seconds = by_shrink(project, new, old, "--project", ".")
    return conclude(
        [
            Target(f"Statements left of all of timm's {before}", left, most=15),
            Target("Seconds for that", seconds, most=300),
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
