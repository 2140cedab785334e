"""A stack's folder under dockerfiles/: its lock, its Dockerfile, and the installer."""

import json
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from runner.guest import install
from runner.model.base import digest
from runner.model.errors import StackUnavailable
from runner.model.lock import LOCK_VERSION, Lock
from runner.model.settings import DEFAULT_BASE
from runner.model.stack import Stack
from runner.recipes.plan import GLIBC_TUNABLES, Step, steps_of

if TYPE_CHECKING:
    import jinja2

RECIPES_FOLDER = "dockerfiles"
LOCK_FILE = "lock.json"
INSTALLER = Path(install.__file__)
_LARGEST_LOCK = 10_000_000
_CHECKSUM = "\n# cudamatrix replaces this file only while it has this checksum: "
IMAGE_PREFIX = "/opt/stack"
IMAGE_HOME = "/opt/cudamatrix"
RECIPE_LABEL = "cudamatrix.recipe"
"""On every layer of a build, finished or not."""
STACK_LABEL = "cudamatrix.stack"
"""On a finished image, and so also on any that a user builds from it."""


@dataclass(frozen=True)
class Recipe:
    stack: Stack
    lock: Lock

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(self.lock)

    @cached_property
    def files(self) -> dict[str, str]:
        """The whole build context."""
        scripts = [INSTALLER, install.TOOLCHAIN_SCRIPT] if self._toolchain_layer else [INSTALLER]
        return {
            "Dockerfile": _with_checksum(self.dockerfile()),
            LOCK_FILE: self.lock.to_text(),
            **{script.name: _script_text(script) for script in scripts},
        }

    @property
    def _toolchain_layer(self) -> str | None:
        """The name of the first layer that holds a compiler."""
        return next((layer.name for layer in self.lock.layers if layer.toolchain), None)

    @cached_property
    def digest(self) -> str:
        return digest(self.files)

    def dockerfile(self) -> str:
        adds_to_image = self.stack.request.image is not None
        needs_conda = any(layer.conda or layer.build_tools for layer in self.lock.layers)
        return _template().render(
            stack=self.stack,
            lock=self.lock,
            steps=self.steps,
            toolchain_layer=self._toolchain_layer,
            default_base=DEFAULT_BASE,
            glibc_tunables=GLIBC_TUNABLES,
            home=IMAGE_HOME,
            prefix=None if adds_to_image else IMAGE_PREFIX,
            tools=list(install.TOOLS) if needs_conda else ["uv"],
            labels={"recipe": RECIPE_LABEL, "stack": STACK_LABEL},
        )


@cache
def _template() -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("runner.recipes"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("Dockerfile.j2")


@cache
def _script_text(script: Path) -> str:
    return _with_checksum(script.read_text())


def _with_checksum(text: str) -> str:
    """The last line lets any later cudamatrix tell that nobody has edited the file."""
    return f"{text}{_CHECKSUM}{digest(text)[:16]}\n"


def has_own_checksum(text: str) -> bool:
    return text == _with_checksum(text.rpartition(_CHECKSUM)[0])


def refuse_link(folder: Path) -> None:
    """git keeps links, so one in a clone could lead anywhere."""
    if os.path.islink(folder):
        raise StackUnavailable(
            f"{folder} is a link, and nothing is written through one. Remove it."
        )


def read_lock(folder: Path) -> Lock | None:
    refuse_link(folder)
    path = folder / LOCK_FILE
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(_LARGEST_LOCK))
        if document["version"] > LOCK_VERSION:
            raise StackUnavailable(
                f"{path} was written by a newer cudamatrix. Upgrade, or use --relock."
            )
        if not document["layers"]:
            raise ValueError("it has no layers")
        return Lock.model_validate(document)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise StackUnavailable(
            f"{path} is damaged. Restore it from git, or use --relock to resolve it afresh."
        ) from error
