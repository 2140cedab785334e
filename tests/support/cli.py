"""Using cudamatrix as a user does: as a command, in a folder of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from runner.store.results import read_store, store_path
from tests.support import forked

ROOT = Path(__file__).resolve().parents[2]
# The clone's own .venv needs no PYTHONPATH, all of which each run of an `env` stack would read.
_SEARCH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
_FINDS_RUNNER = {} if Path(sys.prefix) == ROOT / ".venv" else {"PYTHONPATH": _SEARCH}


@dataclass
class Project:
    folder: Path
    env: dict = field(default_factory=dict)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def matrix(self, **content):
        self.write("matrix.yaml", yaml.safe_dump(content))

    def options(self, env=None):
        merged = {**os.environ, **_FINDS_RUNNER, **self.env, **(env or {})}
        present = {name: str(value) for name, value in merged.items() if value is not None}
        return {"cwd": self.folder, "env": present, "text": True}

    def start(self, *words, env=None, **more):
        # A suite that was started in the background inherits an ignored SIGINT.
        more.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        return subprocess.Popen(command(*words), **self.options(env), **more)

    def begin(self, name, *words, **options):
        """With --json. `finish` gives the document."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return self.start(name, "--json", *words, **pipes, **options)

    def __call__(self, *words, code=0, env=None, stdin=""):
        options = self.options(env)
        if stdin or "PYTHONPATH" in self.env | (env or {}) or not forked.can_fork(options["env"]):
            done = subprocess.run(command(*words), **options, capture_output=True, input=stdin)
        else:
            done = forked.run(list(map(str, words)), self.folder, options["env"])
        assert code in (None, done.returncode), done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, name, *words, **options):
        """`name` may be two words, as in `share list`."""
        return json.loads(self(*name.split(), "--json", *words, **options).stdout)

    def cells(self, *words, **options):
        return self.json("run", *words, **options)["cells"]

    def trial(self, cell, index=0):
        return self.json("log", cell["trial_ids"][index])

    def log(self, cell, index=0):
        return self.trial(cell, index)["observation"]["log"]


def command(*words):
    return [sys.executable, "-m", "runner", *map(str, words)]


def finish(process, code=0):
    output, errors = process.communicate(timeout=200)
    assert process.returncode == code, output + errors
    assert "Traceback" not in errors, errors
    return json.loads(output)


def by_workload(cells):
    return {cell["workload"]: cell for cell in cells}


def wait_until(condition, seconds=90):
    """Returns what it came to."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def whole_trials(project):
    """With their logs."""
    with read_store(store_path(project.folder)) as store:
        return [store.find(trial.id) for trial in list(store.without_logs())]


def stored_trials(project):
    with read_store(store_path(project.folder)) as store:
        return list(store.without_logs())
