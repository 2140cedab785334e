"""Writing the stacks of a diagnosis into its folder, so that somebody else can run them."""

import math
import shlex
from dataclasses import replace
from pathlib import Path

from runner.building.render import Renderer
from runner.cli.call import Call
from runner.cli.parser import parse, program
from runner.cli.selection import Selection
from runner.investigations.diagnose import SCRIPT, Diagnosis
from runner.model.environment import Environment
from runner.model.errors import BadInput, CudamatrixError
from runner.model.files import write_atomically
from runner.model.text_files import shown
from runner.model.workload import DEFAULT_TRIALS
from runner.stacks.environments.rebuilding import rebuild_of
from runner.stacks.indexes.releases import check_index
from runner.views.json_output import Json
from runner.views.results.rerun import MATRIX, matrix_text, pins_file, script_entry

FILES = (MATRIX, pins_file("bad"), pins_file("good"))


def write(call: Call, result: Diagnosis, folder: Path) -> Json:
    """Returns the keys that it adds to the diagnosis."""
    matrix, found = folder / MATRIX, result.located.reproduction
    added: Json = {"rerun": None, "share": None, "recipes": {}, "recipes_left_out": None}
    try:
        rebuilds = {
            name: rebuild_of(end, "It", _cuda_of(end, result)) for name, end in result.ends.items()
        }
    except BadInput:
        return added | {"recipes_left_out": "Its torch is no published build for CUDA."}
    if not rebuilds:
        return added
    workload = _small_script(result)
    for name, rebuild in rebuilds.items():
        write_atomically(folder / pins_file(name), call.masker(rebuild.requirements))
    requests = {name: rebuild.request for name, rebuild in rebuilds.items()}
    write_atomically(matrix, matrix_text(requests, workload))
    flags = shlex.join(["--matrix", str(matrix)])
    own = [] if workload else _own_workload(result)
    added["rerun"] = call.masker(f"{program()} run {flags} {shlex.join(own)}".strip())
    if "good" in rebuilds:
        on_cpu = " --allow-cpu" * (found.run.gpu is None)
        added["share"] = f"{program()} share save good.tar {flags} --stack good{on_cpu}"
    if call.arguments.no_downloads:
        return added
    if found.stopped:  # locking would go on past the user's limit
        return added | {"recipes_left_out": "It is written once the diagnosis is finished."}
    try:
        check_index(call.context.sources, str(rebuilds["bad"].request.python))
        return added | _render(call, matrix)
    except (CudamatrixError, KeyboardInterrupt) as problem:
        return added | {"recipes_left_out": str(problem) or "It was interrupted."}


def _cuda_of(end: Environment, result: Diagnosis) -> str | None:
    assert result.comparison
    stack = result.comparison.judge.bases.stacks[str(end.stack)]
    return stack.cuda if stack.build else result.located.reproduction.stack.cuda


def _small_script(result: Diagnosis) -> Json | None:
    shrunk, found = result.shrunk, result.located.reproduction
    if not (shrunk and shrunk.script) or (shrunk.reduction and not shrunk.reduction.stands_alone):
        return None
    if found.baseline.workload.symptom not in ("crash", "nan") and not shrunk.replay:
        return None  # it would need the same reference
    runs = shrunk.confirmations or found.tally
    trials = math.ceil(DEFAULT_TRIALS * runs.trials / max(runs.failures, 1))
    prints_nan = found.baseline.workload.symptom == "nan" and not shrunk.replay  # which raises
    return script_entry(SCRIPT, list(shrunk.files), prints_nan, trials)


def _own_workload(result: Diagnosis) -> list[str]:
    """As flags, for the folder in which the user stands. Its variables stay out."""
    baseline = result.located.reproduction.baseline
    workload = baseline.bundle.workload
    settings = {
        "--workload": workload.builtin,
        "--script": workload.script and shown(workload.script),
        "--project": workload.project and shown(workload.project),
        "--test": workload.test,
        "--match": workload.match,
        "--symptom": workload.symptom in ("nan", "numbers") and workload.symptom,
        "--timeout": workload.timeout and f"{workload.timeout:g}s",
        "--survive": baseline.survive and f"{baseline.survive:g}s",
    }
    words = [f"{flag}={value}" for flag, value in settings.items() if value]
    words += [f"--setup={line}" for line in workload.setup]
    for mount in workload.sandbox.mounts:
        words.append(f"--mount={shown(mount.source)}:{mount.target}" + ":rw" * mount.writable)
    command = [workload.command] if isinstance(workload.command, str) else workload.command or ()
    rest = [*command, *workload.args]
    return [*words, *["--"] * bool(rest), *rest]


def _render(call: Call, matrix: Path) -> Json:
    arguments = parse(["render", f"--matrix={matrix}"])
    context = replace(call, arguments=arguments).context
    stacks = Selection(arguments, replace(context, emit=lambda notice: None)).stacks(None)
    renderer = Renderer(context)
    rendered = renderer.render_all(stacks)
    problems = [str(each) for each in rendered.values() if isinstance(each, CudamatrixError)]
    recipes = {
        stack.label: str(matrix.parent / renderer.folder(stack).relative_to(context.project))
        for stack in stacks
        if not isinstance(rendered[stack.id], CudamatrixError)
    }
    return {"recipes": recipes, "recipes_left_out": next(iter(problems), None)}
