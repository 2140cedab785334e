"""What `snapshot` has saved."""

import shlex
from pathlib import Path

from runner.model.environment import Environment
from runner.model.units import count
from runner.views.document import Code, Document, Paragraph


def snapshot_document(environment: Environment, path: Path) -> Document:
    machine, variables = environment.machine, list(environment.variables or ())
    card = f"{machine['gpu']} with driver {machine['driver']}" if "gpu" in machine else "no GPU"
    held = f"Python {environment.python}, {count(len(environment.packages), 'package')}"
    yield Paragraph(["Wrote ", Code(str(path)), f": {held}, and {card}."])
    yield Paragraph(f"Variables: {', '.join(variables) or 'none that matter'}.")
    flag = shlex.join(["--good", str(path)])
    yield Paragraph(["If it stops working, give ", Code(flag), " to ", Code("bisect"), "."])
