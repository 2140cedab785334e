"""Work in other threads, which never outlasts the command."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

from runner.model.events import Stop

Work = Callable[[Stop], object]
_TIME_TO_TIDY_UP = 20  # seconds


@dataclass
class Task:
    work: Callable[[], object]
    stop: Stop
    future: Future[object] = field(default_factory=Future)

    def start(self) -> "Task":
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def _run(self) -> None:
        try:
            self.future.set_result(self.work())
        except BaseException as error:
            self.future.set_exception(error)


def cancel(tasks: Sequence[Task]) -> None:
    for task in tasks:
        task.stop.set()
    wait([task.future for task in tasks], _TIME_TO_TIDY_UP)


def side_by_side(works: Sequence[Callable[[], object]], stop: Stop) -> None:
    """Returns when all have ended. An error of one, or Ctrl-C, sets `stop` to end the others."""
    if len(works) == 1:
        works[0]()
        return
    tasks = [Task(work, stop).start() for work in works]
    try:
        for ended in wait([task.future for task in tasks], return_when="FIRST_EXCEPTION").done:
            ended.result()
    except BaseException:
        cancel(tasks)
        raise


class Prefetcher:
    """Does work in other threads before it is asked for, and at most `most` pieces at once."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.RLock()
        self._queue: dict[str, Work] = {}
        self._begun: dict[str, Task] = {}
        self._last_end = 0.0

    def expect(self, works: Mapping[str, Work]) -> None:
        """In place of what has not begun yet."""
        with self._lock:
            self._queue = {key: work for key, work in works.items() if key not in self._begun}
            self._fill()

    def wait_for(self, key: str) -> None:
        """Raises what that work raised. If it has not begun, it now never will."""
        with self._lock:
            is_queued, task = self._queue.pop(key, None) is not None, self._begun.get(key)
        if task:
            task.future.result()
        elif not is_queued:
            self.cancel()  # what is under way was a wrong guess, and would only slow this down

    def has_done(self, key: str) -> bool:
        task = self._begun.get(key)
        return bool(task and task.future.done() and not task.future.exception())

    def was_busy_since(self, moment: float) -> bool:
        return bool(self._running()) or self._last_end > moment

    def drain(self) -> None:
        """Finish what has begun, and begin no more."""
        self._most = 0
        wait([task.future for task in self._running().values()])

    def cancel(self) -> None:
        with self._lock:
            self._queue.clear()
            tasks = [self._begun.pop(key) for key in self._running()]
        cancel(tasks)

    def _running(self) -> dict[str, Task]:
        with self._lock:
            return {key: task for key, task in self._begun.items() if not task.future.done()}

    def _fill(self) -> None:
        with self._lock:
            while self._queue and len(self._running()) < self._most:
                key = next(iter(self._queue))
                stop = Stop()
                task = self._begun[key] = Task(partial(self._queue.pop(key), stop), stop)
                task.future.add_done_callback(self._on_end)
                task.start()

    def _on_end(self, _: object) -> None:
        self._last_end = monotonic()
        self._fill()
