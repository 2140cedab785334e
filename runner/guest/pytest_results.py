"""A plug-in of pytest that notes how each test ends, and can choose one. PYTEST_DONT_REWRITE"""

import os
import re
import traceback
from typing import Any, Dict, List, Optional

from . import frames
from .endings import note

TEST_VARIABLE = "CUDAMATRIX_TEST"
_RUNNING_VARIABLE = "CUDAMATRIX_IN_PYTEST"
_LONGEST = 300


def is_named_by(test: str, name: str) -> bool:
    """`name` is a test's whole id or its end, with or without its parameters, or its class."""
    return bool(re.search(r"(^|::|/)%s($|\[|::)" % re.escape(name), test))


def pytest_configure(config: Any) -> None:
    is_worker = hasattr(config, "workerinput")
    if is_worker or _RUNNING_VARIABLE not in os.environ:  # or a test is running pytest itself
        os.environ[_RUNNING_VARIABLE] = "1"
        config.add_cleanup(lambda: os.environ.pop(_RUNNING_VARIABLE, None))
        config.option.continue_on_collection_errors = True
        config.pluginmanager.register(_Results(is_worker))


class _Results:
    def __init__(self, is_worker: bool) -> None:
        self._is_worker, self._wanted = is_worker, os.environ.get(TEST_VARIABLE)
        self._places: Dict[str, Optional[str]] = {}
        self._outcomes: List[str] = []

    def pytest_collection_modifyitems(self, config: Any, items: List[Any]) -> None:
        if self._wanted:
            items[:] = [each for each in items if is_named_by(each.nodeid, self._wanted)]

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            lines = re.findall(r"(?m)^E +(.*)", str(report.longrepr)) or ["It cannot be imported"]
            self._note(report.nodeid, "failed", 0, lines[-1])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._note(nodeid, "unfinished", 0)

    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        stack = traceback.extract_tb(call.excinfo.tb) if call.excinfo else ()
        for frame in (each for each in stack if frames.is_users(each.filename)):
            self._places[item.nodeid] = "%s:%s" % (os.path.basename(frame.filename), frame.lineno)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            crash = getattr(report.longrepr, "reprcrash", None)
            error = (crash.message if crash else str(report.longrepr)) if report.failed else ""
            self._outcomes.append(report.outcome)
            self._note(report.nodeid, report.outcome, report.duration, error)

    def pytest_sessionfinish(self, session: Any) -> None:
        """Another file's failure to import is none of the chosen test's."""
        if self._wanted and self._outcomes and "failed" not in self._outcomes:
            session.exitstatus = 0

    def _note(self, test: str, outcome: str, seconds: float, error: str = "") -> None:
        if not self._is_worker:
            error = "AssertionError: " * error.startswith("assert ") + error.partition("\n")[0]
            facts = {"outcome": outcome, "seconds": seconds, "place": self._places.get(test)}
            note(test=dict(facts, id=test[:_LONGEST], error=error[:_LONGEST]))
