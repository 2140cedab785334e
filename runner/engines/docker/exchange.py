"""Moving images between engines: through a registry, with the user's login, or as a file."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from docker.auth import resolve_repository_name
from docker.errors import DockerException

from runner.engines.docker import client, program
from runner.engines.docker.images import Images, content_of, error_in, follow_transfer
from runner.model.errors import HostProblem
from runner.model.events import Progress
from runner.model.units import format_size

_REFUSED = re.compile(r"(?i)unauthorized|denied|authentication|no basic auth|credential")
_ABSENT = re.compile(r"(?i)manifest unknown|not found")


@dataclass(frozen=True)
class Image:
    id: str
    content: str
    labels: Mapping[str, str]
    has_entrypoint: bool


class Exchange:
    def __init__(self, progress: Progress) -> None:
        self._api, self._progress = client.connect(), progress
        self._images = Images(self._api)

    def find(self, name: str) -> Image | None:
        if (found := self._images.inspect(name)) is None:
            return None
        config = found.get("Config") or {}
        labels = config.get("Labels") or {}
        return Image(found["Id"], content_of(found), labels, bool(config.get("Entrypoint")))

    def settings_and_history(self, image: Image) -> str:
        """All that anyone can read of it without unpacking it."""
        with client.explained("describe the image"):
            steps = [step["CreatedBy"] or "" for step in self._api.history(image.id)]
            return "\n".join([*(self._api.inspect_image(image.id)["Config"]["Env"] or ()), *steps])

    def labelled(self, image: Image, labels: Mapping[str, str]) -> Image | None:
        """The same content with these labels; None if a build on it changes it, as ONBUILD does."""
        if labels.items() <= image.labels.items():
            return image
        dockerfile, built = io.BytesIO(f"FROM {image.id}".encode()), None
        stop = self._progress.stop
        with client.explained("label the image"), client.classic_builder(stop) as build:
            for message in build(fileobj=dockerfile, labels=labels):
                if problem := error_in(message):
                    raise HostProblem(f"Docker could not label the image: {problem}.")
                built = message.get("aux", {}).get("ID") or built
        found = self.find(built) if built else None
        return found if found and found.content == image.content else None

    def tag(self, image: Image, repository: str, tag: str) -> None:
        with client.explained("tag the image"):
            self._api.tag(image.id, repository, tag)

    def untag(self, name: str) -> None:
        self._images.remove(name)

    def push(self, repository: str, tag: str) -> str:
        """Returns the digest that the registry gave it."""
        self._progress.begin(f"Pushing to {repository}")
        with _registry_errors(repository, f"push {repository}:{tag}"):
            said = list(
                follow_transfer(
                    self._progress, self._api.push(repository, tag, stream=True, decode=True)
                )
            )
            found = re.search(r"digest: (sha256:[0-9a-f]{64})", " ".join(said))
            if not found:
                raise DockerException("it ended before the registry had confirmed it")
        return found[1]

    def digest_behind(self, repository: str, tag: str) -> str | None:
        """None if the registry has no such tag."""
        with _registry_errors(repository, f"look up {repository}:{tag}"):
            try:
                found = self._api.inspect_distribution(f"{repository}:{tag}")
            except client.DOCKER_ERRORS as error:
                if _ABSENT.search(client.describe(error)):
                    return None
                raise
        return str(found["Descriptor"]["digest"])

    def pull(self, repository: str, wanted: str) -> Image:
        """By digest, which Docker checks every byte against."""
        self._progress.begin(f"Pulling from {repository}")
        with _registry_errors(repository, f"pull {repository}@{wanted}"):
            list(
                follow_transfer(
                    self._progress, self._api.pull(repository, wanted, stream=True, decode=True)
                )
            )
            if (image := self.find(f"{repository}@{wanted}")) is None:
                raise DockerException("it ended without an image")
        return image

    def save(self, names: Sequence[str]) -> Iterator[bytes]:
        self._progress.begin("Saving")
        with client.explained("save the images"):
            # The SDK saves only one image, and images share layers.
            tar = program.save(names) if len(names) > 1 else self._api.get_image(names[0])
            yield from self._counted(tar)

    def load(self, tar: Iterable[bytes]) -> None:
        self._progress.begin("Loading")
        with client.explained("load the images"):
            for message in self._api.load_image(self._counted(tar), quiet=True):
                if problem := error_in(message):
                    raise HostProblem(f"Docker could not load the images: {problem}.")

    def _counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        size = 0
        for chunk in chunks:
            size += len(chunk)
            self._progress.detail(format_size(size))
            yield chunk


@contextmanager
def _registry_errors(repository: str, doing: str) -> Iterator[None]:
    try:
        yield
    except client.DOCKER_ERRORS as error:
        said, registry = client.describe(error), resolve_repository_name(repository)[0]
        cure = "Check the registry and the network, and run it again; whole layers are kept."
        if _REFUSED.search(said):
            cure = f"Check the name, and log in with `docker login {registry}`."
        raise HostProblem(f"Docker could not {doing}: {said}. {cure}") from None
