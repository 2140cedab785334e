"""The image store: pulling and removing."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from docker.errors import APIError, DockerException, InvalidVersion, NotFound

from runner.engines.docker import build_cache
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
            image, ours = self.inspect(name), self._labelled(with_steps=True)
            # With containerd's store, Docker's own pruning takes steps that other images have too.
            self._api.remove_image(name, noprune=True)
            if image and not self.inspect(image["Id"]):
                with suppress(APIError):
                    for step in _steps_only_of(image["Id"], ours):
                        self._api.remove_image(step, noprune=True)
            return True
        return False

    def _labelled(self, *, with_steps: bool = False) -> list[Json]:
        return list(self._api.images(all=with_steps, filters={"label": RECIPE_LABEL}))

    def remove_ours(self) -> list[str]:
        """Labels are inherited, so ours are told from the user's by their tag as well."""
        with explained("list images"):
            labelled = self._labelled()
        names = [name for image in labelled for name in _our_names(image)]
        return [f"image {name}" for name in sorted(names) if self.remove(name)]

    def free_build_cache(self) -> list[str]:
        """Our part of it. An engine that has none, as Podman, may refuse the question."""
        with explained("free the build cache"), suppress(APIError, InvalidVersion):
            mark = f"{IMAGE_HOME}/{INSTALLER.name}"
            if freed := build_cache.prune(self._api, mark, has_no_images=not self._labelled()):
                return [f"{format_size(freed)} of Docker's build cache"]
        return []


def uses_containerd(daemon: Json) -> bool:
    """For its images, as a new installation of Docker 29 does."""
    return "io.containerd.snapshotter" in str(daemon.get("DriverStatus"))


def content_of(image: Json) -> str:
    """A digest of what runs: its layers and settings, and not its labels or history."""
    config = dict(image.get("Config") or {})
    config["Env"] = [entry for entry in config.get("Env") or () if entry != _DEFAULT_PATH]
    return digest([image["RootFS"].get("Layers"), [config.get(key) or None for key in _SETTINGS]])


def _tags(image: Json) -> list[str]:
    return [tag for tag in image["RepoTags"] or () if tag != "<none>:<none>"]


def _steps_only_of(last: str, images: list[Json]) -> Iterator[str]:
    """The classic builder's nameless images that lead to this one alone, from the latest on."""
    by_id = {image["Id"]: image for image in images}
    children = Counter(image.get("ParentId") for image in images)
    step = by_id.get(last)
    while step and (step := by_id.get(step.get("ParentId"))):
        is_pulled = set(step["RepoDigests"] or ()) - {"<none>@<none>"}
        if _tags(step) or is_pulled or children[step["Id"]] > 1:
            return
        yield step["Id"]


def _our_names(image: Json) -> Iterator[str]:
    tags = _tags(image)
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
