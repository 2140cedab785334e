"""The image store: pulling and removing."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from docker.errors import APIError, DockerException, InvalidVersion, NotFound

from runner.engines.docker import buildkit
from runner.engines.docker.client import Api, explained
from runner.model.base import digest
from runner.model.errors import StackUnavailable
from runner.model.events import Progress
from runner.model.units import format_size
from runner.recipes.recipe import IMAGE_HOME, INSTALLER, RECIPE_LABEL, STACK_LABEL, Recipe

REPOSITORY = "cudamatrix"
_SETTINGS = ("Env", "Entrypoint", "Cmd", "User", "WorkingDir")
# Every build writes this into an image that has none.
_DEFAULT_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

Json = dict[str, Any]


class Images:
    def __init__(self, api: Api) -> None:
        self._api = api

    def inspect(self, name: str) -> Json | None:
        with explained(f"look for {name}"), suppress(NotFound):
            return dict(self._api.inspect_image(name))
        return None

    def fetch(self, name: str, progress: Progress) -> Json:
        """The image, pulled only if it is not here."""
        if image := self.inspect(name):
            return image
        progress.begin(f"Pulling {name}")
        with explained(f"pull {name}", StackUnavailable):
            list(follow_transfer(progress, self._api.pull(name, stream=True, decode=True)))
            return dict(self._api.inspect_image(name))

    @staticmethod
    def tag_of(recipe: Recipe, base_id: str) -> str:
        return f"{REPOSITORY}:{recipe.stack.id[:110]}-{digest([recipe.digest, base_id])[:12]}"

    def remove(self, name: str) -> bool:
        """Never forced, so an image that is in use, or that others are built on, stays."""
        with explained(f"remove {name}"), suppress(APIError):
            self._api.remove_image(name)
            return True
        return False

    def remove_ours(self) -> list[str]:
        """Labels are inherited, so ours are told from the user's by their tag as well."""
        with explained("list images"):
            labelled = self._api.images(filters={"label": RECIPE_LABEL})
        names = [name for image in labelled for name in _our_names(image)]
        return [f"image {name}" for name in sorted(names) if self.remove(name)]

    def free_build_cache(self) -> list[str]:
        """Our part of it. An engine that has none, as Podman, may refuse the question."""
        with explained("free the build cache"), suppress(APIError, InvalidVersion):
            if freed := buildkit.prune(self._api, f"{IMAGE_HOME}/{INSTALLER.name}"):
                return [f"{format_size(freed)} of Docker's build cache"]
        return []


def content_of(image: Json) -> str:
    """A digest of what runs: its layers and settings, and not its labels or history."""
    config = dict(image.get("Config") or {})
    config["Env"] = [entry for entry in config.get("Env") or () if entry != _DEFAULT_PATH]
    return digest([image["RootFS"].get("Layers"), [config.get(key) or None for key in _SETTINGS]])


def _our_names(image: Json) -> Iterator[str]:
    tags = [tag for tag in image["RepoTags"] or () if tag != "<none>:<none>"]
    yield from (tag for tag in tags if re.fullmatch(REPOSITORY + r":.*-[0-9a-f]{12}", tag))
    if not tags and STACK_LABEL not in image["Labels"]:
        yield image["Id"]  # left by a build that failed


def follow_transfer(progress: Progress, messages: Iterable[Json]) -> Iterator[str]:
    """Of a pull or a push: the lines that concern no single layer. A failure comes as one too."""
    moved: dict[str, int] = {}
    for message in messages:
        if problem := error_in(message):
            raise DockerException(problem)
        if message.get("status") in ("Pushing", "Downloading"):
            moved[message["id"]] = message["progressDetail"].get("current", 0)
            progress.detail(format_size(sum(moved.values())))
        elif "id" not in message:
            yield message.get("status", "")


def error_in(message: Json) -> str | None:
    problem = message.get("errorDetail", {}).get("message") or message.get("error")
    return str(problem) if problem else None
