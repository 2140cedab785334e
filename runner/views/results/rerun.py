"""The matrix file with which somebody else reruns a diagnosis."""

from collections.abc import Mapping, Sequence

import yaml

from runner.model.stack import StackRequest
from runner.views.json_output import Json

MATRIX = "rerun.yaml"
_HEADING = f"""# To learn whether your card does the same, run this in this folder:
#   cudamatrix run --matrix {MATRIX}
"""
_NO_WORKLOAD = "# No script stands alone, so add the workload: --script FILE, or -- COMMAND.\n"


def pins_file(name: str) -> str:
    return f"{name}.txt"


def script_entry(script: str, data_files: Sequence[str], prints_nan: bool, trials: int) -> Json:
    """The values of the user's variables are private, so they stay out."""
    entry: Json = {"name": "repro", "script": script, "trials": trials}
    entry |= {"args": list(data_files)} if data_files else {}  # which has them sent along
    return entry | ({"symptom": "nan"} if prints_nan else {})


def matrix_text(stacks: Mapping[str, StackRequest], workload: Json | None) -> str:
    entries = [
        {"name": name, str(each.framework): each.version, "cuda": each.cuda, "python": each.python}
        | {"requirements": pins_file(name), "expect": "fail" if name == "bad" else None}
        for name, each in stacks.items()
    ]
    content: Json = {"version": 1, "stacks": [{k: v for k, v in e.items() if v} for e in entries]}
    content |= {"workloads": [workload]} if workload else {}
    return _HEADING + _NO_WORKLOAD * (not workload) + yaml.safe_dump(content, sort_keys=False)
