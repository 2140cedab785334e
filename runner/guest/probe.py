"""Imports a stack's framework, as a trial would, and says what else there is to know about it."""

import importlib
import importlib.util
import json
import platform
import sys
from typing import Any, Dict, Optional

from . import installation, kernels
from .watcher import FRAMEWORKS

MARK = "cudamatrix-probe "


def sees_gpu(name: str) -> Optional[bool]:
    framework = importlib.import_module(name)
    try:
        return bool(
            framework.cuda.is_available() if name == "torch" else framework.context.num_gpus()
        )
    except AttributeError:
        return None
    except Exception:
        return False


def main(question: str, wanted: str = "any") -> None:
    present = [wanted] if wanted in FRAMEWORKS else filter(importlib.util.find_spec, FRAMEWORKS)
    name = next(iter(present), None)
    if question == "installation":
        facts: Dict[str, Any] = installation.examine(name)
    elif question == "kernels":
        facts = kernels.describe(name and importlib.import_module(name))
    else:
        facts = {"sees_gpu": name and sees_gpu(name)}
    print("\n" + MARK + json.dumps(dict(facts, python=platform.python_version())), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
