"""A bug report for a library's maintainers, short enough to be read before it is unfolded."""

from collections.abc import Iterator

from runner.diagnosis.kernels import short_name
from runner.model.gpu import Gpu
from runner.model.stored import WorkloadText
from runner.views.document import (
    Block,
    Code,
    Document,
    Listing,
    Paragraph,
    Section,
    Text,
)
from runner.views.json_output import Json, facts_in
from runner.views.results.diagnosis import release_sentence
from runner.views.results.diagnosis_json import steps_of
from runner.views.results.location import blame_sentence, headline, inputs_section, suspicions
from runner.views.results.mitigation import tried
from runner.views.results.replay import needs_reference
from runner.views.wording import describe

_LONGEST_SCRIPT, _LONGEST_TRACEBACK = 22, 5  # lines, outside the folded parts
_MOST_NAMES = 6


def issue_document(found: Json, gpu: Gpu | None, workload: WorkloadText) -> Document:
    steps = steps_of(found)
    located, shrunk = steps["locate"], steps["shrink"] if found["reproduction"] else None
    stack = describe(facts_in(located["stack"]))
    where = "In the original, " * bool(shrunk and located["location"]["line"])
    yield Section(_title(located), [Paragraph([where, _description(located)])])
    shown, traceback = workload, located["traceback"] or located["error"]
    if shrunk:
        shown = WorkloadText(name="replay", command="python repro.py", script=shrunk["script"])
        traceback = shrunk["traceback"] or located["error_at_location"]
    yield Section("To reproduce", list(reproduction_listings(shown, traceback)))
    tried_out = [_tried(located, steps.get("mitigate"), shrunk), *map(_culprit, found["culprits"])]
    others = steps["releases"]["other_releases"] if "releases" in steps else []
    tried_out += ([" ", release_sentence(each)] for each in others if each["outcome"] != "other")
    yield Section("What was tried", [Paragraph(tried_out)])
    yield Section("Versions", [Paragraph(f"{stack}, on {gpu or 'the CPU'}.")])
    yield from folded_script(shown)  # with a replay, the user's own code need not be published
    yield from _details(found, workload.command)


def reproduction_listings(workload: WorkloadText, traceback: str) -> Iterator[Block]:
    """A long script is left for `folded_script`, and a long traceback is cut to its end."""
    if workload.script and _is_short(workload):
        yield Listing(workload.script, "python")
    end = (line[:300] for line in traceback.splitlines()[-_LONGEST_TRACEBACK:])
    command = workload.command.replace("\n", "; ")
    yield Listing("\n".join([f"$ {command}", *["..."] * is_cut(traceback), *end]), "console")


def is_cut(traceback: str) -> bool:
    return len(traceback.splitlines()) > _LONGEST_TRACEBACK


def folded_script(workload: WorkloadText) -> Iterator[Block]:
    if workload.script and not _is_short(workload):
        yield Section("The script", [Listing(workload.script, "python")], is_folded=True)


def _is_short(workload: WorkloadText) -> bool:
    return (workload.script or "").count("\n") <= _LONGEST_SCRIPT


def _title(located: Json) -> Text:
    operator, kind = located["location"]["operator"], located["summary"]
    line = located["error_at_location"]
    said = (line.partition(": ")[2] if operator else "") or line
    # Their lines hold one run's figures, by which nobody would search for the fault.
    has_figures = located["cause"] in ("timeout", "device_assert", "out_of_memory")
    what = kind if has_figures or located["symptom"] != "crash" else said[:80]
    if located["symptom"] != "crash" and (forward := located["location"]["forward_operator"]):
        return [Code(forward), f": {what}, in the backward pass"]
    return [Code(operator), f": {what}"] if operator else what


def _description(located: Json) -> Text:
    kernel = located["location"]["kernel"]
    in_kernel = [" The kernel is ", Code(short_name(kernel)), "."] if kernel else ""
    odd = [[" ", each] for each in suspicions(located)]
    figures = f" {located['error_at_location']}." * (located["symptom"] == "numbers")
    return [headline(located), ".", in_kernel, figures, " ", blame_sentence(located), odd]


def _tried(located: Json, mitigated: Json | None, shrunk: Json | None) -> Text:
    plain, method = located["baseline"], located["location"]["method"]
    parts: list[Text] = [f"The original failed in {plain['failures']} of {plain['trials']} runs."]
    parts += [f" It was located by {method}."] * bool(method)
    hid = [each["method"] for each in located["methods"] if each["ending"] == "hid"]
    parts += [f" It does not fail with {' or with '.join(hid)}."] * bool(hid)
    if shrunk:
        if runs := shrunk["confirmations"]:
            parts.append(
                f" The script above failed in {runs['failures']} of {runs['trials']} runs."
            )
        parts += [" It needs the original's files."] * (shrunk["stands_alone"] is False)
        parts += [" It exits 0, and was compared with a reference."] * needs_reference(shrunk)
        parts += [" It loads the original's tensors from files."] * bool(shrunk["data_files"])
    if mitigated and mitigated["cure"]:
        runs = mitigated["confirmation"]["cure"]["trials"]
        first, *rest = map(Code, mitigated["cure_lines"])
        cure = [first, [[" and ", line] for line in rest]]
        parts.append([" With ", cure, f" the original failed in 0 of {runs} runs."])
    failing = [each for each in mitigated["mitigations"] if each["failures"]] if mitigated else []
    # Those that were tried alone are the ones that the failure pointed to.
    if likely := [each["name"] for each in failing if not each["together_with"]][:_MOST_NAMES]:
        parts.append(f" It still fails with each of {', '.join(likely)}.")
    if len(failing) > len(likely):
        parts.append(" All the switches that do not help are listed below.")
    return parts


def _culprit(culprit: Json) -> Text:
    bad, good = culprit["first_bad"] or culprit["bad"], culprit["last_good"] or culprit["good"]
    return [
        " It fails with ",
        Code(culprit["name"]),
        f" {bad or 'missing'}, and not with {good or 'none'}.",
    ]


def _details(found: Json, command: str) -> Iterator[Block]:
    steps = steps_of(found)
    located = steps["locate"]
    yield from inputs_section(located, is_folded=True)
    if kernel := located["location"]["kernel"]:
        yield Section("The kernel's full name", [Listing(kernel, "text")], is_folded=True)
    original = Listing(f"$ {command}\n{located['traceback'] or located['error']}", "console")
    yield Section("How the original fails", [original], is_folded=True)
    if "mitigate" in steps:
        lines = (
            f"{e['name']}: {e['how']}" for e in steps["mitigate"]["mitigations"] if e["trials"]
        )
        body = [*tried(steps["mitigate"]), Listing("\n".join(lines), "text")]
        yield Section("The switches that were tried", body, is_folded=True)
    if found["environment"]:
        yield Section("Environment", [Listing(found["environment"], "text")], is_folded=True)
