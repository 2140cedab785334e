"""`bisect` along one axis."""

from dataclasses import replace

from runner.cli import searching
from runner.cli.call import HOST_LACKS, INCONCLUSIVE, INTERRUPTED, OK, Call
from runner.cli.pasteable import Pasteable
from runner.cli.references import reference_for, with_checks
from runner.commands.searches import run_bisect, run_measurement
from runner.commands.stored_results import keep_search
from runner.model.errors import BadInput
from runner.views.results.bisect import bisect_document
from runner.views.results.bisect_json import bisect_json
from runner.views.results.measured import measured_document
from runner.views.results.measured_json import measured_json


def bisect(call: Call) -> int:
    arguments, selection, context = call.arguments, call.selection, call.context
    arguments.as_of = arguments.dates and arguments.dates[0]
    goal, options = searching.goal_of(arguments), searching.options_of(arguments, selection)
    maker = searching.axis_maker(selection, context)
    axis, workloads = (
        searching.axis_of(arguments, selection, maker),
        with_checks(call, call.workloads()),
    )
    compares_ends = not arguments.against and any(each.needs_reference for each in workloads)
    if compares_ends and len(workloads) > 1:
        raise BadInput("Numbers, time and memory are bisected for one workload. Give --workload.")
    if not compares_ends:
        options = replace(options, against=reference_for(call, workloads))
    call.announce_device()
    if compares_ends:
        measured = run_measurement(axis, workloads[0], goal, maker.resolve, options, context)
        found = measured_json(measured)
        keep_search("measured", found, workloads, measured.run, context)
        call.show(found, measured_document(found, measured.run.gpu))
    else:
        result = run_bisect(axis, workloads, goal, maker.resolve, options, context)
        found = bisect_json(result, Pasteable(arguments))
        keep_search("bisect", found, workloads, result.run, context, result.reused_ids)
        call.show(found, bisect_document(found, result.run.gpu))
    if found["interrupted"]:
        return INTERRUPTED
    if found["untested"] and not found["trials"]:
        return HOST_LACKS
    return INCONCLUSIVE if found["verdict"] == "inconclusive" else OK
