"""What each fork of the command starts with: its modules, their validators, and their tables."""

import gc
import importlib
import os
import pkgutil
import re

from pydantic import BaseModel

import runner
from runner.diagnosis import gpu_names, rules, toolkits
from runner.guest import install
from runner.stacks.builds import catalogue

IMPORTED_LATE = ["jinja2", "pynvml", "regex", "requests", "rich.table"]


def build_validators(model):
    for kind in model.__subclasses__():
        kind.model_rebuild(raise_errors=False)
        build_validators(kind)


def what_pip_reads():
    return {name: os.environ[name] for name in os.environ if re.match("PIP_|XDG_|HOME$", name)}


USUAL_VARIABLES, USUAL_SETTINGS = what_pip_reads(), install.pip_settings()


def pip_settings(ask_pip=install.pip_settings):
    """pip would take a fifth of a second to repeat its usual settings, or only the variables."""
    if what_pip_reads() == USUAL_VARIABLES:
        return USUAL_SETTINGS
    if os.environ.get("PIP_CONFIG_FILE") != os.devnull:
        return ask_pip()
    own = (name for name in os.environ if name.startswith("PIP_"))
    return {name[4:].lower().replace("_", "-"): os.environ[name] for name in own}


for module in pkgutil.walk_packages(runner.__path__, "runner."):
    if not module.name.startswith(("runner.guest", "runner.__main__")):
        importlib.import_module(module.name)
for name in IMPORTED_LATE:
    importlib.import_module(name)
build_validators(BaseModel)
for load in (catalogue.builds, gpu_names.known_cards, rules.rules, toolkits.toolkits):
    load()
install.pip_settings = pip_settings
gc.freeze()
