"""The `run` command: here, on a cluster, or in search of the stacks that work."""

from collections.abc import Sequence
from dataclasses import replace

from runner.cli import reporting
from runner.cli.call import HOST_LACKS, INTERRUPTED, NOT_AS_EXPECTED, OK, Call
from runner.cli.flags import seeks_range
from runner.cli.pasteable import AfterRun
from runner.cli.references import reference_for, with_checks
from runner.commands.run import RunRequest, run_matrix, run_oldest
from runner.commands.stored_results import keep_runs, keep_search
from runner.execution.runs import RunOptions
from runner.execution.scheduler import PROBE_SECONDS, Policy
from runner.execution.trials import RunInfo
from runner.investigations.cells import Run
from runner.investigations.expectations import check_names, how_unexpected
from runner.model.errors import HostProblem
from runner.model.stack import Stack
from runner.views.results.run import run_document
from runner.views.results.run_json import run_json


def run(call: Call) -> int:
    arguments, selection = call.arguments, call.selection
    reporting.check_outputs(arguments.report or ())
    if seeks_range(arguments):
        return _oldest(call)
    request = _request(call, selection.stacks(arguments.stack))
    if any(stack.request.expect for stack in request.stacks):
        names = [*selection.files_workloads(), *(w.name for w in request.workloads)]
        check_names(request.stacks, names)
    commands, devices = AfterRun(arguments), selection.devices
    call.announce_device()
    if devices.is_cluster:
        from runner.commands.slurm.cluster import Cluster, run_on_cluster

        cluster = Cluster(devices.targets, devices.sbatch_options)
        runs = run_on_cluster(request, cluster, call.context)
    else:
        runs = run_matrix(request, call.context)
    keep_runs(runs, commands.replay, call.context)
    call.show(run_json(runs, commands), run_document(runs, commands))
    reporting.after_run(call)
    return _exit_code(runs, arguments.strict)


def run_first(call: Call) -> None:
    """For a command that goes on to use the results."""
    request, commands = _request(call, call.selection.stacks(None)), AfterRun(call.arguments)
    call.announce_device()
    runs = run_matrix(request, call.context)
    keep_runs(runs, commands.replay, call.context)
    if not all(map(runs[0].is_evidence, runs[0].cells)):
        call.show_now(run_document(runs, commands))
    if runs[0].interrupted:
        raise KeyboardInterrupt
    if not runs[0].has_results:
        raise HostProblem("No trial gave a result, for the reason above. Nothing was shared.")


def _oldest(call: Call) -> int:
    from runner.cli.searching import axis_maker, releases_of
    from runner.views.results.oldest import oldest_document, oldest_json
    from runner.views.results.working_range import newest_json, range_json

    maker = axis_maker(call.selection, call.context)
    request = _request(call, releases_of(call.arguments, call.selection, maker))
    call.announce_device()
    found = run_oldest(request, call.context, climbs=call.arguments.newest)
    commands = AfterRun(call.arguments)
    document = run_json([found.run], commands) | {"oldest": oldest_json(found)}
    document |= {"newest": newest_json(found)} if call.arguments.newest else {}
    keep_runs([found.run], commands.replay, call.context)
    if found.oldest:
        run = found.run
        place = RunInfo(run.id, 0, run.engine, run.host, run.gpu)
        keep_search("range", range_json(found), request.workloads, place, call.context)
    call.show(document, oldest_document(found, commands))
    reporting.after_run(call)
    if found.run.interrupted or found.verdict == "inconclusive":
        return INTERRUPTED if found.run.interrupted else HOST_LACKS
    return NOT_AS_EXPECTED if call.arguments.strict and not found.oldest else OK


def _request(call: Call, stacks: Sequence[Stack]) -> RunRequest:
    arguments, selection = call.arguments, call.selection
    devices = selection.devices
    policy = Policy(probe_seconds=selection.probe_seconds(PROBE_SECONDS), is_fresh=arguments.fresh)
    workloads = with_checks(call, call.workloads(), stacks)
    options = RunOptions(devices.gpus, devices.engine, arguments.seed, arguments.relock, policy)
    return RunRequest(
        stacks=stacks,
        workloads=workloads,
        options=replace(options, against=reference_for(call, workloads, stacks)),
        replay=AfterRun(arguments).replay,
        cpu_sample=arguments.cpu_sample,
        other_cards=selection.cards_in_file() if selection.has_files_stacks else (),
    )


def _exit_code(runs: Sequence[Run], strict: bool) -> int:
    if runs[0].interrupted:
        return INTERRUPTED
    if not any(run.has_results for run in runs):
        return HOST_LACKS
    is_unexpected = any(how_unexpected(cell, run) for run in runs for cell in run.cells)
    return NOT_AS_EXPECTED if strict and is_unexpected else OK
