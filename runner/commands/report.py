"""Gathering stored results: each host's latest cells, and the searches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from runner.commands.old_searches import completed, stacks_of
from runner.commands.stored_secrets import learn_stored, masked_replay
from runner.diagnosis.stack_traces import Trace, trace_of_failure
from runner.investigations.cells import Cell, Run
from runner.model.errors import BadInput
from runner.model.failure import Failure
from runner.model.gpu import Gpu
from runner.model.secrets import Masker
from runner.model.stack import Stack, StackFacts, StackRequest
from runner.model.stored import ANY_SEED, StoredCell, StoredResult, TestedStack, WorkloadText
from runner.model.trial import GpuMemory, TrialResult, TrialSummary
from runner.model.workload import Workload
from runner.store.lines import Row, Stored
from runner.store.results import ResultStore, read_results, read_store, scratch_store

# Characters of a log's end. A page with hundreds of stacks must still open.
_LOG_OF_A_FAILURE, _LOG_OF_A_PASS = 8000, 1000
_MOST_EXAMPLES = 3


@dataclass(frozen=True)
class Example:
    """A trial that stands for `times` with the same end."""

    trial: TrialSummary
    times: int
    log: str
    is_log_cut: bool
    memory: GpuMemory | None
    replay: str


@dataclass(frozen=True)
class Entry:
    """A cell with all its stored trials, and the few of them that a report shows in full."""

    cell: Cell
    examples: Sequence[Example]
    image: str | None


@dataclass
class Host:
    """One GPU and driver of one machine, or its CPU, with the latest cells that ran there."""

    name: str
    gpu: Gpu | None
    engine: str
    is_placed: bool = True
    digests: dict[str, str] = field(default_factory=dict)
    """Of each workload."""
    entries: dict[tuple[str, str], Entry] = field(default_factory=dict)
    """By stack id and workload."""

    @cached_property
    def run(self) -> Run:
        cells = [entry.cell for entry in self.entries.values()]
        run = Run("", self.engine, self.gpu, cells, self.name, self.is_placed)
        run.workload_digests = self.digests
        return run


@dataclass(frozen=True)
class Failing:
    """One failure, with what it takes to reproduce it."""

    text: WorkloadText
    stack: StackFacts
    gpu: Gpu | None
    error: str
    trace: Trace | None


@dataclass
class Report:
    """The stored results that a report shows. Every secret in them has been masked."""

    finished: datetime
    hosts: list[Host] = field(default_factory=list)
    """Those with cells."""
    searches: list[StoredResult] = field(default_factory=list)
    """Bisects before mitigations, and the newest first."""
    failing: list[Failing] = field(default_factory=list)
    """The newest first, and each signature of a workload once."""
    tested: dict[str, TestedStack] = field(default_factory=dict)
    outdated: int = 0
    """Cells that are left out, since their workload or their stack has changed."""
    sources: set[str] = field(default_factory=set)
    """The ids of its answers, of their runs, and of the trials that its bisects reused."""

    def shows(self, record: Stored) -> bool:
        if isinstance(record, TestedStack):
            return True
        is_of_its_run = isinstance(record, TrialResult) and record.run_id in self.sources
        return is_of_its_run or record.id in self.sources

    @property
    def entries(self) -> Iterator[tuple[Host, Entry]]:
        return ((host, entry) for host in self.hosts for entry in host.entries.values())


class _Names:
    """Tells apart the workloads of one name, as every command after `--` is called `command`."""

    def __init__(self) -> None:
        self._so_named: dict[str, list[object]] = {}
        self._usual_settings: dict[str, str] = {}

    def of(self, name: str, kind: str, settings: str = "") -> str:
        is_usual = not settings or self._usual_settings.setdefault(kind, settings) == settings
        workload, known = (
            kind if is_usual else (kind, settings),
            self._so_named.setdefault(name, []),
        )
        if workload not in known:
            known.append(workload)
        place = known.index(workload)
        return f"{name} ({place + 1})" if place else name


def gather(own: Path | None, others: Sequence[Path], masker: Masker, *, only_last: bool) -> Report:
    """With no secret in it. `masker` learns those that the results reveal."""
    paths = [*filter(None, [own]), *others]
    with scratch_store() if others else read_store(paths[0]) as store:
        sources = [_copy(path, store) for path in paths] if others else [list(store.answers())]
        learn_stored(masker, chain.from_iterable(sources))
        found = {answer.id: answer for each in sources for answer in _wanted(each, only_last)}
        if not found:
            raise BadInput(f"{paths[0]} holds no run or search. Run one first.")
        ordered = completed(sorted(found.values(), key=lambda answer: answer.finished), store)
        report = Report(ordered[-1].finished)
        for answer in ordered:
            report.sources.update([answer.id, answer.run_id, *answer.reused])
        report.tested = {each.image: masker.in_record(each) for each in store.tested_stacks()}
        names = _Names()
        _add_cells(report, ordered, store, only_last, names, masker)
        searches = {_subject(answer): answer for answer in ordered if answer.kind != "run"}
        shown = [masker.in_record(_renamed(search, names)) for search in searches.values()]
        report.searches = sorted(shown, key=lambda a: (a.kind, -a.finished.timestamp()))
        report.failing = _failing(report, ordered, store, masker)
    return report


def _failing(
    report: Report, ordered: Sequence[StoredResult], store: ResultStore, masker: Masker
) -> list[Failing]:
    """Of the cells and searches that the report shows, so of no workload that has changed since."""
    shown = {example.trial.id for _, entry in report.entries for example in entry.examples}
    searched = {search.run_id for search in report.searches}
    runs = {answer.run_id: answer for answer in ordered if answer.texts}
    found: dict[tuple[str, str], tuple[str, WorkloadText]] = {}
    for trial in store.without_logs() if runs else ():
        is_shown = trial.id in shown or (trial.run_id in searched and trial.is_as_written)
        if is_shown and trial.outcome == "fail" and trial.failure and trial.run_id in runs:
            for text in (t for t in runs[trial.run_id].texts if t.name == trial.workload):
                found[trial.workload_kind, trial.failure.signature] = trial.id, text
    failing = []
    for trial_id, text in list(found.values())[: -_MOST_EXAMPLES - 1 : -1]:
        trial = masker.in_record(store.find(trial_id))
        assert trial.failure
        trace = trace_of_failure(trial.failure.line, trial.observation.log)
        failing.append(
            Failing(masker.in_record(text), trial.stack, trial.gpu, trial.failure.line, trace)
        )
    return failing


def _copy(path: Path, store: ResultStore) -> list[StoredResult]:
    answers = []

    def noted(row: Row) -> Row:
        if isinstance(row.record, StoredResult):
            answers.append(row.record)
        return row

    store.merge(map(noted, read_results(path)))
    return answers


def _wanted(answers: Sequence[StoredResult], only_last: bool) -> list[StoredResult]:
    """A job that never reached a node is reported only until the next run."""
    last = max(answers, key=lambda answer: answer.finished, default=None)
    return [
        answer
        for answer in answers
        if answer is last
        or (last and answer.run_id and answer.run_id == last.run_id)
        or (answer.is_placed and not only_last)
    ]


def _host_key(answer: StoredResult) -> tuple[object, ...]:
    return answer.host, answer.is_placed, answer.gpu and (answer.gpu.uuid, answer.gpu.driver)


def _subject(answer: StoredResult) -> str:
    """The same for a search and its repetition."""
    workloads = sorted((each.kind, each.settings) for each in answer.workloads)
    ends = [stack["value"] for stack in answer.document.get("candidates", ())]
    return repr([answer.kind, _host_key(answer), stacks_of(answer), ends, workloads])


def _renamed(search: StoredResult, names: _Names) -> StoredResult:
    shown = {each.name: names.of(each.name, each.kind, each.settings) for each in search.workloads}

    def renamed(part: dict[str, Any]) -> dict[str, Any]:
        inner = {
            key: list(map(renamed, part[key])) for key in ("changes", "searches") if key in part
        }
        return part | inner | {"workload": shown.get(part["workload"], part["workload"])}

    return search.model_copy(update={"document": renamed(search.document)})


def _add_cells(
    report: Report,
    ordered: Sequence[StoredResult],
    store: ResultStore,
    only_last: bool,
    names: _Names,
    masker: Masker,
) -> None:
    # By host: each workload's last version, and what each stack last held.
    versions: dict[object, str] = {}
    contents: dict[object, StackFacts] = {}
    latest: dict[object, tuple[StoredResult, StoredCell]] = {}
    for answer in ordered:
        for stored in answer.cells:
            where = _host_key(answer)
            key = where, stored.stack.id, stored.workload_kind
            has_result = stored.reuse_key or stored.is_stalled or stored.stopped_as != "skipped"
            if key not in latest:
                latest[key] = answer, stored
            elif has_result:
                latest[key] = answer, _after(latest[key][1], stored)
            if has_result:
                versions[where, stored.workload_kind] = stored.workload_digest
            if stored.measured:
                contents[where, stored.stack.id] = stored.measured
    hosts: dict[object, Host] = {}
    for answer, stored in latest.values():
        where, digest = _host_key(answer), stored.workload_digest
        is_edited = versions.get((where, stored.workload_kind), digest) != digest
        if is_edited or _has_changed(stored.measured, contents.get((where, stored.stack.id))):
            report.outdated += 1
            continue
        name = names.of(stored.workload, stored.workload_kind)
        entry = _entry(
            stored.model_copy(update={"workload": name}),
            store,
            answer.run_id if only_last else None,
            masker,
        )
        if tested := report.tested.get(entry.image or ""):
            entry.cell.packages = tested.packages
        host = hosts.setdefault(
            where, Host(answer.host, answer.gpu, answer.engine, answer.is_placed)
        )
        host.digests[name] = digest
        host.entries[stored.stack.id, name] = entry
    report.hosts = sorted(hosts.values(), key=lambda host: (not host.is_placed, host.gpu is None))


def _after(earlier: StoredCell, later: StoredCell) -> StoredCell:
    """A run that got no trial in does not take back those of the one before."""
    if later.reuse_key or later.is_stalled or later.workload_digest != earlier.workload_digest:
        return later
    kept = {"reuse_key": earlier.reuse_key, "measured": later.measured or earlier.measured}
    return later.model_copy(update=kept)


def _has_changed(then: StackFacts | None, now: StackFacts | None) -> bool:
    """An `env` or an `image` may hold another torch than it did."""
    return bool(then and now and (then.version, then.cuda) != (now.version, now.cuda))


def _entry(stored: StoredCell, store: ResultStore, run_id: str | None, masker: Masker) -> Entry:
    expect = {} if stored.expected == "pass" else {"": stored.expected}
    request = StackRequest(name=stored.name, expect=expect)
    cell = Cell(
        Stack(**stored.stack.model_dump(), request=request),
        Workload(name=stored.workload, folder=Path(), survive=stored.survive),
        measured=stored.measured,
        stopped_as=stored.stopped_as,
        reason=stored.reason and masker(stored.reason),
        code="stalled" if stored.is_stalled else None,
        warnings=list(map(masker, stored.warnings)),
    )
    image = None
    for trial in store.of_cell(stored.reuse_key, run_id) if stored.reuse_key else ():
        cell.results.append(TrialSummary.of(trial))
        cell.engine, image = trial.engine, trial.image
    passes = cell.with_outcome("pass")
    kinds = (cell.distinct_failures() + cell.distinct_failures("unrelated"))[:_MOST_EXAMPLES]
    kinds = kinds or [(trial, len(passes)) for trial in passes[:1]]
    replay = masked_replay(masker, stored.replay)
    examples = [_example(masker.in_record(store.find(t.id)), n, replay) for t, n in kinds]
    # An example's log may have shown that a word of its error is a secret.
    known = {t.failure: e.trial.failure for (t, _), e in zip(kinds, examples, strict=True)}
    mask = cache(masker)
    for place, each in enumerate(cell.results):
        if each.failure:
            failure = known.get(each.failure) or _masked(each.failure, mask)
            cell.results[place] = replace(each, failure=failure)
    return Entry(cell, examples, image)


def _masked(failure: Failure, mask: Callable[[str], str]) -> Failure:
    texts = {name: getattr(failure, name) for name in ("summary", "signature", "line", "advice")}
    changed = {name: mask(text) for name, text in texts.items() if mask(text) != text}
    return failure.model_copy(update=changed) if changed else failure


def _example(trial: TrialResult, times: int, replay: str) -> Example:
    seen, size = trial.observation, _LOG_OF_A_FAILURE if trial.failure else _LOG_OF_A_PASS
    return Example(
        TrialSummary.of(trial),
        times,
        seen.log[-size:],
        len(seen.log) > size,
        seen.gpu_memory,
        replay.replace(str(ANY_SEED), str(trial.seed), 1),
    )
