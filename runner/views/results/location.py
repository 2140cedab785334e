"""What `locate` found. The document is read from the JSON, which is also what is stored."""

from collections.abc import Iterator

from runner.diagnosis.kernels import short_name
from runner.investigations.watching import BLOCKING
from runner.model.gpu import Gpu
from runner.model.units import count, format_quantity, format_size
from runner.views.document import (
    Block,
    Code,
    Conclusion,
    Document,
    ErrorLine,
    Paragraph,
    Private,
    Section,
    Table,
    Text,
    Tone,
)
from runner.views.json_output import Json, facts_in
from runner.views.results.reproduction import subject_of, without_failure
from runner.views.wording import describe, device_warnings, remedy_blocks

_MOST_INPUTS, _MOST_THREADS, _MOST_ODDITIES = 12, 24, 4
_VERBS = {"timeout": "hangs", "out_of_memory": "runs out of memory", "python_error": "raises"}
_UNPLACED_VERBS = {
    "nan": "prints NaN or infinity",
    "numbers": "prints other numbers",
    "metric": "has another metric",
    "slow": "is slower",
    "memory": "takes more memory",
    "gpu-memory": "takes more GPU memory",
}
_SILENT_VERBS = _UNPLACED_VERBS | {
    "nan": "makes NaN",
    "numbers": "is the first line to give other numbers",
    "metric": "is the first line to give other numbers",
}
_UNKNOWN = "It is not known whether the input or the library is at fault"
_GROUNDS = {
    "no-storage": "The input is invalid: the memory of {detail} has been freed or shrunk.",
    "mismatched-state": "The input is invalid: {detail} and its parameter differ in size.",
    "refused": "The input is invalid: the operator checks its arguments, and refuses these.",
    "refused-by-cpu": "The input is invalid. On the CPU, the same call says why: {detail}",
    "undefined": "The input is invalid: in float64 on the CPU, it gives no finite result either.",
    "overflow": (
        "The input is out of its dtype's range: in float64 the result is finite. "
        "Look for what lets the values grow, such as the learning rate."
    ),
    "half-optimizer": (
        "The optimiser works in float16, where a small gradient's square and the usual `eps` "
        "are both 0. Keep the parameters in float32, and use `torch.autocast`."
    ),
    "disagrees": "The reference had the same inputs, so this is a bug in {library}.",
    "given-nan": "The input is invalid: it holds NaN that no operator has made, as from the data.",
    "no-reference": f"{_UNKNOWN}. Its inputs hold no NaN.",
    "no-gradient": (
        "It is not finite in float64 either, so most likely no gradient exists here. "
        "Keep the input away from that point, as with `clamp` or a small epsilon."
    ),
    "valid-inputs": "The inputs are valid, so this is a bug in {library}.",
    "internal-assertion": "One of its own assertions fails, so this is a bug in {library}.",
    "only-compiled": "It passes without torch.compile, so this is a compiler bug in {library}.",
    "foreign": f"{_UNKNOWN}, since the call could not be checked in full.",
    "unchecked-indices": f"{_UNKNOWN}, since the values of {{detail}} could not be checked.",
    "unexplained-assertion": f"{_UNKNOWN}. The assertion most likely checks an input's values.",
    "cpu-fails-too": f"{_UNKNOWN}. On the CPU, the same call gives: {{detail}}",
    "unconfirmed": f"{_UNKNOWN}, since no second run failed in the same call.",
}
_ODDITIES = {
    "many-elements": "has {number:,} elements, more than a 32-bit index can count",
    "wide-span": "spans {number:,} elements of its storage, more than a 32-bit index can count",
    "many-rows": "has a dimension of {number:,}, and some kernels can launch only 65,535 blocks",
    "misaligned": "is aligned to only {number} bytes, and many kernels assume 16",
    "empty": "has no elements",
    "not-finite": "holds NaN or infinity",
}
_ENDINGS = {
    "hid": "With {method} it did not fail in {runs}, so watching in that way hides the fault.",
    "passed": "With {method} it did not fail in {runs}.",
    "changed": "With {method} it failed in another way: ",
    "unavailable": "It could not be watched with {method}. ",
}


def locate_document(found: Json, gpu: Gpu | None) -> Document:
    yield from location_blocks(found)
    yield from device_warnings(gpu, found["has_idle_passes"])


def location_blocks(found: Json) -> Iterator[Block]:
    if not found["location"]:
        yield without_failure(found, "there is nothing to locate")
        return
    tone: Tone = "bad" if found["verdict"] == "located" else "warning"
    context = [Paragraph(f"In {describe(facts_in(found['stack']))}.")]
    yield Conclusion(tone, headline(found), list(_answer(found)), context)
    yield from inputs_section(found)
    if found["symptom"] != "crash" and found["lines"]:
        yield Section("The lines that account for it", [_lines(found)])
    if found["memory"]:
        yield Section("The live tensors, by the line that made them", [_memory(found)])
    if found["threads"]:
        yield Section("Where each thread stood at the deadline", [_threads(found)])
    yield Section("How it was found", list(map(Paragraph, how_found(found))))


def headline(found: Json) -> Text:
    location, verb = found["location"], _VERBS.get(found["cause"], "crashes")
    if found["symptom"] != "crash":
        verb = (
            _SILENT_VERBS[found["symptom"]]
            if location["line"]
            else _UNPLACED_VERBS[found["symptom"]]
        )
        verb = found["makes"] or verb
    if found["cause"] == "timeout" and not found["hung"]:
        verb = "was still running at the deadline"
    subject = Code(place) if (place := _place(location)) else subject_of(found)
    operator = [" in ", Code(location["operator"])] if location["operator"] else ""
    compiled = " in compiled code" if location["is_compiled"] and not operator else ""
    phase = ", in the backward pass" if location["phase"] == "backward" else ""
    forward = found["symptom"] != "crash" and location["forward_operator"]
    is_named = location["operator"] == f"{forward}_backward"
    of_what = [" of ", Code(forward)] if forward and not is_named else ""
    rank = f", on rank {location['rank']}" if location["rank"] else ""
    unknown = "" if location["line"] else ", at a line that could not be found"
    is_bare = verb == "raises" and not operator
    where = [operator, compiled, phase, of_what, rank, unknown]
    return [subject, f" {verb}", " an error" * is_bare, *where]


def _place(frame: Json | None) -> str:
    return f"{frame['file']}:{frame['line']}" if frame and frame["file"] else ""


def _answer(found: Json) -> Iterator[Block]:
    location = found["location"]
    if location["source"]:
        yield Paragraph(Code(location["source"]), "dim", "whole")
    if found["cause"] != "timeout":
        yield ErrorLine(found["error_at_location"])
    yield from map(Paragraph, _details(location))
    if sentence := blame_sentence(found):
        yield Paragraph(sentence, "strong")
    yield from map(Paragraph, suspicions(found))
    yield from remedy_blocks(found)
    if found["stopped"]:
        yield Paragraph(f"{found['stopped']} This is what was known by then.", "warning")


def _details(location: Json) -> Iterator[Text]:
    if inside := location["inside"]:
        yield ["It is inside ", Code(_place(inside)), f", in {inside['function']}."]
    if location["lacks_forward_line"]:
        yield "That line begins the backward pass. The forward line is not known."
    if location["stage"]:
        yield f"The first stage of the compiler that gets it wrong is {location['stage']}."
    if location["kernel"]:
        yield ["The kernel is ", Code(short_name(location["kernel"])), "."]
    if location["fused"] and not location["operator"]:
        yield ["It fuses ", Code(", ".join(location["fused"])), "."]


def blame_sentence(found: Json) -> Text:
    evidence = found["blame_evidence"]
    if evidence["ground"] == "out-of-bounds":
        value, low, high = evidence["value"], evidence["lowest"], evidence["highest"]
        allowed = f"{low} or more" if high == "inf" else f"from {low} to {high}"
        given = f"With {high + 1:,} {evidence['counts']}, its" if evidence["counts"] else "Its"
        holds = f" holds the value {value}. {given} values must be {allowed}."
        return ["The input is invalid: ", Code(evidence["input"]), holds]
    if text := _GROUNDS.get(evidence["ground"]):
        library = f"{found['stack']['framework']} {found['stack']['version']}"
        return text.format(detail=evidence["detail"], library=library)
    is_plain = found["cause"] in ("python_error", "timeout") or found["symptom"] != "crash"
    is_of_a_kernel = found["cause"] in ("illegal_access", "launch_failure", "crash", "unknown")
    if is_plain or found["remedy"]:
        return ""
    return f"{_UNKNOWN}." if is_of_a_kernel else found["advice"]


def suspicions(found: Json) -> Iterator[Text]:
    """Tensors that are odd in the same way share a sentence."""
    names: dict[str, list[str]] = {}
    for oddity in found["suspicious"] if found["blame"] != "input" else ():
        names.setdefault(_ODDITIES[oddity["kind"]].format(**oddity), []).append(oddity["tensor"])
    for text, tensors in list(names.items())[:_MOST_ODDITIES]:
        each = "each of " if len(tensors) > 1 else ""
        yield [f"Suspicious: {each}", Code(", ".join(tensors[:_MOST_INPUTS])), f" {text}."]


def inputs_section(found: Json, is_folded: bool = False) -> Iterator[Block]:
    if inputs := found["location"]["inputs"]:
        one_device = len({tensor["device"] for tensor in inputs}) == 1
        rows: list[list[Text]] = [
            [
                Code(tensor["name"]),
                tensor["dtype"] + ("" if one_device else f" on {tensor['device']}"),
                *(",".join(map(str, tensor[key])) or "-" for key in ("shape", "strides")),
                str(tensor["alignment"] or ""),
            ]
            for tensor in inputs[:_MOST_INPUTS]
        ]
        body: list[Block] = [Table(["input", "dtype", "shape", "strides", "aligned to"], rows)]
        if len(inputs) > _MOST_INPUTS:
            body.append(Paragraph(f"It has {len(inputs) - _MOST_INPUTS} more.", "dim"))
        where = f", on {inputs[0]['device']}" if one_device else ""
        yield Section(f"Its inputs{where}", body, is_folded=is_folded)


def _lines(found: Json) -> Table:
    unit = {"slow": "s", "memory": "MB", "gpu-memory": "MB"}.get(found["symptom"], "")
    rows: list[list[Text]] = [
        [
            Code(_place(each)),
            *(format_quantity(each[side], unit) for side in ("reference", "own")),
            ["the sum of ", Code(each["variable"])]
            if each["variable"]
            else Code(each["source"] or ""),
        ]
        for each in found["lines"]
    ]
    return Table(["line", "in the reference", "here", ""], rows)


def _memory(found: Json) -> Table:
    rows: list[list[Text]] = [
        [
            Code(_place(held)) if held["file"] else "the backward pass",
            format_size(held["bytes"]),
            str(held["tensors"]),
            Code(held["source"]) if held["source"] else "",
        ]
        for held in found["memory"]
        if held["bytes"] >= found["memory"][0]["bytes"] / 100
    ]
    return Table(["line", "holds", "tensors", ""], rows)


def _threads(found: Json) -> Table:
    rows: list[list[Text]] = []
    for thread in found["threads"][:_MOST_THREADS]:
        inside = thread["inside"]
        inner = [f"{inside['function']}, ", Code(_place(inside))] if inside else ""
        rows.append([str(thread["process"]), Code(own) if (own := _place(thread)) else "", inner])
    return Table(["process", "your line", "inside"], rows)


def how_found(found: Json) -> Iterator[Text]:
    location, plain, shown = found["location"], found["baseline"], found["traceback_shows"]
    runs = count(plain["trials"], "run")
    went = "failed" if found["symptom"] == "crash" else "went wrong"
    yield f"As you wrote it, it {went} in {plain['failures']} of {runs}."
    if shown and _place(shown) != _place(location):
        how = "where the error only surfaced" if location["line"] else "but its error can come late"
        yield ["Its traceback shows ", Code(_place(shown)), f", {how}."]
    if passes := sum(method["passes"] for method in found["methods"] if method["is_eager"]):
        yield f"Without torch.compile it passed {count(passes, 'run')}."
    for method in found["methods"]:
        if (text := _ENDINGS.get(method["ending"])) and not (
            method["is_eager"] and method["passes"]
        ):
            runs = count(method["passes"], "run")
            yield [text.format(method=method["method"], runs=runs), Private(method["detail"])]
    # Tracing also changes what torch allocates and which code it runs, so it may hide any fault.
    if (BLOCKING.name, "hid") in ((each["method"], each["ending"]) for each in found["methods"]):
        yield "That points to a race, such as one between two streams or threads."
    if location["method"]:
        yield f"It was located by {location['method']}."
