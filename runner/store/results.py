"""Every trial, in SQLite. Each is committed as it ends, so an interrupted run loses none."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from runner.model.errors import BadInput, HostProblem
from runner.model.files import keep_out_of_git
from runner.model.trial import TrialResult

STORE_VERSION = 1
RESULTS_FOLDER = ".cudamatrix"
_SCHEMA = (
    """CREATE TABLE trials (
        id TEXT PRIMARY KEY,
        run_id TEXT NOT NULL,
        reuse_key TEXT NOT NULL,
        seed INTEGER NOT NULL,
        outcome TEXT NOT NULL,
        result TEXT NOT NULL
    )""",
    "CREATE INDEX trials_by_reuse_key ON trials (reuse_key)",
    "CREATE INDEX trials_by_run ON trials (run_id)",
    f"PRAGMA user_version = {STORE_VERSION}",
)


class ResultStore:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path

    def add(self, result: TrialResult) -> None:
        keys = (result.id, result.run_id, result.reuse_key, result.seed, result.outcome)
        with _explained(self._path):
            statement = "INSERT INTO trials VALUES (?, ?, ?, ?, ?, ?)"
            self._connection.execute(statement, (*keys, result.model_dump_json()))

    def with_key(self, reuse_key: str) -> list[TrialResult]:
        """One for each seed: a replay of a failure says nothing new of how often it comes."""
        statement = """SELECT result FROM trials WHERE rowid IN (
            SELECT min(rowid) FROM trials WHERE reuse_key = ? AND outcome != 'error' GROUP BY seed
        ) ORDER BY rowid"""
        with _explained(self._path):
            rows = self._connection.execute(statement, (reuse_key,))
            return [TrialResult.model_validate_json(text) for (text,) in rows]

    def find(self, id_prefix: str) -> TrialResult:
        with _explained(self._path):
            statement = "SELECT result FROM trials WHERE id >= ? AND id < ? LIMIT 2"
            rows = self._connection.execute(statement, (id_prefix, id_prefix + "~")).fetchall()
        if len(rows) != 1:
            amount = "More than one" if rows else "No"
            raise BadInput(
                f"{amount} trial in {self._path} has an id that starts with {id_prefix}."
            )
        return TrialResult.model_validate_json(rows[0][0])


def store_path(project: Path) -> Path:
    return project / RESULTS_FOLDER / "results.sqlite"


@contextmanager
def open_store(project: Path) -> Iterator[ResultStore]:
    path = store_path(project)
    keep_out_of_git(path.parent)
    with _explained(path):
        connection = sqlite3.connect(path, timeout=60, isolation_level=None)
    with closing(connection):
        with _explained(path):
            _prepare(connection, path)
        yield ResultStore(connection, path)


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    connection.execute("BEGIN IMMEDIATE")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > STORE_VERSION:
        raise BadInput(f"{path} was written by a newer cudamatrix. Upgrade, or move it away.")
    for statement in () if version else _SCHEMA:
        connection.execute(statement)
    connection.execute("COMMIT")


class StoreProblem(HostProblem):
    """Results cannot be kept, so there is no point in running more."""


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StoreProblem(
            f"Cannot use {path}: {error}. Check the disk and its permissions."
        ) from error
    except sqlite3.DatabaseError as error:
        raise BadInput(f"{path} is damaged ({error}). Move it away to start a new one.") from error
