"""Writing the stacks of a diagnosis into its folder, so that somebody else can run them."""

import math
import shlex
from dataclasses import replace
from pathlib import Path

from runner.building.render import Renderer
from runner.cli.call import Call
from runner.cli.parser import parse, program
from runner.cli.selection import Selection
from runner.commands.stored_results import text_of
from runner.investigations.diagnose import SCRIPT, Diagnosis
from runner.model.environment import Environment
from runner.model.errors import BadInput, CudamatrixError
from runner.model.files import write_atomically
from runner.model.workload import DEFAULT_TRIALS
from runner.stacks.environments.rebuilding import rebuild_of
from runner.stacks.indexes.releases import look_up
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
    workload, command = _small_script(result), call.masker(_own_command(result))
    for name, rebuild in rebuilds.items():
        write_atomically(folder / pins_file(name), call.masker(rebuild.requirements))
    requests = {name: rebuild.request for name, rebuild in rebuilds.items()}
    write_atomically(matrix, matrix_text(requests, workload, command))
    flags = shlex.join(["--matrix", str(matrix)])
    added["rerun"] = f"{program()} run {flags}" + f" {command}" * (workload is None)
    if "good" in rebuilds:
        on_cpu = " --allow-cpu" * (found.run.gpu is None)
        added["share"] = f"{program()} share save good.tar {flags} --stack good{on_cpu}"
    if call.arguments.no_downloads:
        return added
    if found.stopped:  # locking would go on past the user's limit
        return added | {"recipes_left_out": "It is written once the diagnosis is finished."}
    try:
        python = str(rebuilds["bad"].request.python)
        look_up(call.context.sources, {"pip": ""}, python)  # without a network, this ends it soon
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
    return script_entry(SCRIPT, list(shrunk.files), found.baseline.workload, trials)


def _own_command(result: Diagnosis) -> str:
    """As flags. It needs the user's files, so it has to be run beside those."""
    workload = result.located.reproduction.baseline.bundle.workload
    if workload.builtin:
        return shlex.join(["--workload", workload.builtin])
    flags = ["--symptom", workload.symptom] if workload.symptom in ("nan", "numbers") else []
    flags += ["--project", "."] if workload.project else []
    line = text_of(workload.model_copy(update={"env": {}})).command
    is_for_a_shell = isinstance(workload.command, str)
    return " ".join([*flags, "--", shlex.quote(line) if is_for_a_shell else line])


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
