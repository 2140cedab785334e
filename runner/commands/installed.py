"""Looking into the stacks that are on this machine already, without fetching or building any."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from runner.building.measure import read_contents
from runner.building.render import Renderer
from runner.context import Context
from runner.engines.base import Engine, Installed
from runner.engines.choice import EngineChoice, check_platform
from runner.engines.local import LocalEngine
from runner.model.errors import CudamatrixError, HostProblem, StackUnavailable
from runner.model.events import Progress
from runner.model.prediction import Contents
from runner.model.stack import Stack
from runner.model.workload import Sandbox
from runner.recipes.recipe import Recipe


def read_installed(
    stacks: Sequence[Stack], choice: EngineChoice, context: Context
) -> dict[str, Contents | CudamatrixError]:
    """What each holds, or why that cannot be read. A stack that is not built yet is left out."""
    finder = _Finder(choice, context)
    found: dict[str, Contents | CudamatrixError] = {}
    for stack in stacks:
        try:
            if place := finder.find(stack):
                Progress(context.emit, stack.id).begin("Reading its kernels")
                with place[0].open(place[1], None, Sandbox()) as session:
                    found[stack.id] = read_contents(session, stack)
        except Exception as error:
            found[stack.id] = context.as_problem(error)
    return found


class _Finder:
    def __init__(self, choice: EngineChoice, context: Context) -> None:
        self._choice, self._context = choice, context
        self._local = LocalEngine(context.settings.cache, context.sources)

    @cached_property
    def _docker(self) -> Engine:
        if self._choice == "local":
            raise HostProblem("An `image` stack needs Docker. Use --engine docker.")
        from runner.engines.docker.engine import DockerEngine

        return DockerEngine.connect(self._context.settings, self._context.sources)

    def _engines(self, stack: Stack) -> Iterator[Engine]:
        if self._choice != "docker" and not stack.request.image:
            yield self._local
        with suppress(HostProblem):
            yield self._docker

    def find(self, stack: Stack) -> tuple[Engine, Installed] | None:
        check_platform()
        request = stack.request
        if not request.env and (lock := Renderer(self._context).kept_lock(stack)):
            for engine in self._engines(stack):
                if installed := engine.find(Recipe(stack, lock)):
                    return engine, installed
        if not (request.image or request.env):
            return None
        engine = self._docker if request.image else self._local
        if not engine.can_adopt_at_once(stack):
            raise StackUnavailable(
                f"{request.image} is not on this machine, and `check` downloads nothing. "
                "Get it with `docker pull` or `build`."
            )
        return engine, engine.adopt(stack, Progress(self._context.emit, stack.id))
