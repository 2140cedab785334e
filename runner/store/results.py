"""Every trial, in SQLite. Each is committed as it ends, so an interrupted run loses none."""

import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from runner.model.base import Record
from runner.model.errors import BadInput, HostProblem
from runner.model.files import keep_out_of_git
from runner.model.stored import StoredResult, TestedStack
from runner.model.trial import TrialResult
from runner.store.lines import BEGUN, Row, Stored, read_rows
from runner.store.migrations import migrate, version_of
from runner.store.parsing import parse_stored

RESULTS_FOLDER = ".cudamatrix"
_SQLITE = b"SQLite format 3"
_WITHOUT_LOG = "json_remove(result, '$.observation.log')"

R = TypeVar("R", bound=Record)


class ResultStore:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path
        self._writing = threading.RLock()

    def add(self, record: Stored) -> bool:
        """Whether it is new. So an image keeps its lock when it is later named as an `image`."""
        return self._add(record, record.model_dump_json())

    def _add(self, record: Stored, text: str) -> bool:
        keys: tuple[object, ...]
        if isinstance(record, TrialResult):
            table = "trials"
            keys = (record.id, record.run_id, record.reuse_key, record.seed, record.outcome)
        elif isinstance(record, TestedStack):
            table, keys = "stacks", (record.image,)
        else:
            table, keys = "answers", (record.id,)
        statement = f"INSERT OR IGNORE INTO {table} VALUES ({'?, ' * len(keys)}?)"
        return self._change(statement, *keys, text)

    def merge(self, rows: Iterable[Row]) -> int:
        """Adds all or none. Returns how many trials are new."""
        with self._writing, _explained(self._path), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            return sum(self._add(*row) and isinstance(row.record, TrialResult) for row in rows)

    def _change(self, statement: str, *values: object) -> bool:
        with self._writing, _explained(self._path):
            return self._connection.execute(statement, values).rowcount > 0

    def add_unfinished(self, run_id: str, plan: str, seed: int, owner: str) -> None:
        self._change("INSERT INTO unfinished VALUES (?, ?, ?, ?)", run_id, plan, seed, owner)

    def unfinished(self, plan: str) -> list[tuple[str, int, str]]:
        statement = "SELECT run_id, seed, owner FROM unfinished WHERE plan = ? ORDER BY rowid DESC"
        with _explained(self._path):
            return self._connection.execute(statement, (plan,)).fetchall()

    def hand_over(self, run_id: str, owner: str, heir: str) -> bool:
        statement = "UPDATE unfinished SET owner = ? WHERE run_id = ? AND owner = ?"
        return self._change(statement, heir, run_id, owner)

    def forget_unfinished(self, run_id: str) -> None:
        self._change("DELETE FROM unfinished WHERE run_id = ?", run_id)

    def forget_answers(self, id_prefix: str) -> None:
        self._change("DELETE FROM answers WHERE id >= ?1 AND id < ?1 || '~'", id_prefix)

    def trials_of_run(self, run_id: str) -> int:
        statement = "SELECT count(*) FROM trials WHERE run_id = ? AND outcome != 'error'"
        with _explained(self._path):
            return int(self._connection.execute(statement, (run_id,)).fetchone()[0])

    def rows(self) -> Iterator[Row]:
        kinds: dict[type[Stored], str] = {
            TestedStack: "SELECT stack FROM stacks ORDER BY rowid",
            TrialResult: "SELECT result FROM trials ORDER BY rowid",
            StoredResult: "SELECT answer FROM answers ORDER BY rowid",
        }
        with _explained(self._path):
            for kind, statement in kinds.items():
                for (text,) in self._connection.execute(statement):
                    yield Row(parse_stored(kind, text), text)

    def tested_stacks(self) -> Iterator[TestedStack]:
        return self._read(TestedStack, "SELECT stack FROM stacks ORDER BY rowid")

    def answers(self) -> Iterator[StoredResult]:
        return self._read(StoredResult, "SELECT answer FROM answers ORDER BY rowid")

    def without_logs(self) -> Iterator[TrialResult]:
        return self._read(TrialResult, f"SELECT {_WITHOUT_LOG} FROM trials ORDER BY rowid")

    def with_key(self, reuse_key: str) -> Iterator[TrialResult]:
        """One for each seed, with no log: a replay says nothing new of a failure rate."""
        statement = f"""SELECT {_WITHOUT_LOG} FROM trials WHERE rowid IN (
            SELECT min(rowid) FROM trials WHERE reuse_key = ? AND outcome != 'error' GROUP BY seed
        ) ORDER BY rowid"""
        return self._read(TrialResult, statement, reuse_key)

    def of_cell(self, reuse_key: str, run_id: str | None) -> Iterator[TrialResult]:
        """With no logs; of one run, or of all. Of a replayed seed, a failure goes first."""
        statement = f"""SELECT {_WITHOUT_LOG} FROM trials
            WHERE reuse_key = ?1 AND run_id = coalesce(?2, run_id) AND outcome != 'error'
            ORDER BY seed, outcome = 'pass', rowid"""
        trials = self._read(TrialResult, statement, reuse_key, run_id)
        return (next(same) for _, same in groupby(trials, lambda trial: trial.seed))

    def _read(self, kind: type[R], statement: str, *values: object) -> Iterator[R]:
        with _explained(self._path):
            for (text,) in self._connection.execute(statement, values):
                yield parse_stored(kind, text)

    def find(self, id_prefix: str) -> TrialResult:
        with _explained(self._path):
            statement = "SELECT result FROM trials WHERE id >= ? AND id < ? LIMIT 2"
            rows = self._connection.execute(statement, (id_prefix, id_prefix + "~")).fetchall()
        if len(rows) != 1:
            amount = "More than one" if rows else "No"
            raise BadInput(
                f"{amount} trial in {self._path} has an id that starts with {id_prefix}."
            )
        with _explained(self._path):
            return parse_stored(TrialResult, rows[0][0])


def store_path(project: Path) -> Path:
    return project / RESULTS_FOLDER / "results.sqlite"


@contextmanager
def open_store(project: Path) -> Iterator[ResultStore]:
    path = store_path(project)
    keep_out_of_git(path.parent)
    with _explained(path):
        connection = sqlite3.connect(
            path, timeout=60, isolation_level=None, check_same_thread=False
        )
    with closing(connection):
        with _explained(path):
            migrate(connection, path)
        yield ResultStore(connection, path)


@contextmanager
def read_store(path: Path, *, is_own: bool = True) -> Iterator[ResultStore]:
    """In the version that it has. Another machine's is never written to."""
    if not path.is_file():
        raise BadInput(
            f"No trial has run here: there is no {path}. Go where it ran, or give --matrix."
        )
    with ExitStack() as closer:
        with _explained(path):
            connection = _connect_to_read(path, is_own, closer)
            if not version_of(connection, path):
                raise BadInput(f"{path} holds no results of cudamatrix.")
        yield ResultStore(connection, path)


def _connect_to_read(path: Path, is_own: bool, closer: ExitStack) -> sqlite3.Connection:
    def connect(file: Path, mode: str) -> sqlite3.Connection:
        address = f"{file.absolute().as_uri()}?mode={mode}"
        connection = closer.enter_context(closing(sqlite3.connect(address, timeout=60, uri=True)))
        connection.execute("PRAGMA user_version")
        return connection

    try:
        return connect(path, "ro")
    except sqlite3.OperationalError:
        # A writer that was killed leaves a journal, which only another writer can roll back.
        if not (journal := Path(f"{path.resolve()}-journal")).exists():
            raise
    if is_own:
        return connect(path, "rw")
    folder = Path(closer.enter_context(tempfile.TemporaryDirectory(prefix="cudamatrix-")))
    shutil.copyfile(journal, folder / "copy-journal")
    return connect(shutil.copyfile(path, folder / "copy"), "rw")


def read_results(path: Path) -> Iterator[Row]:
    """Of another machine: its store, or JSON Lines."""
    try:
        with path.open("rb") as file:
            is_a_jobs = path.with_suffix(BEGUN).exists()  # which may have been cut off
            if is_a_jobs or file.read(len(_SQLITE)) not in (_SQLITE, b""):
                file.seek(0)
                yield from read_rows(file, is_growing=is_a_jobs)
                return
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    with read_store(path, is_own=False) as store:
        yield from store.rows()


@contextmanager
def scratch_store() -> Iterator[ResultStore]:
    scratch = tempfile.TemporaryDirectory(prefix="cudamatrix-")
    with scratch as folder, open_store(Path(folder)) as store:
        yield store


class StoreProblem(HostProblem):
    """Results cannot be kept, so there is no point in running more."""

    scope = "command"


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StoreProblem(
            f"Cannot use {path}: {error}. Check the disk and its permissions."
        ) from error
    except (sqlite3.DatabaseError, ValidationError) as error:
        why = error if isinstance(error, sqlite3.Error) else "a record cannot be read"
        raise BadInput(f"{path} is damaged ({why}). Move it away to start a new one.") from error
