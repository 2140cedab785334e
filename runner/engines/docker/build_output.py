"""Following the output of either of Docker's builders: its steps, their lines, and its error."""

import re

from runner.engines.base import BuildLog
from runner.engines.docker.images import Json, error_in
from runner.recipes.plan import Step
from runner.recipes.recipe import Recipe

_RUN = re.compile(r"RUN python3 \S+ (?:layer \S+/)?(\w+)")
_CLASSIC_STEP = re.compile(r"Step \d+/\d+ :")
_CLASSIC_NOISE = re.compile(r"\s*(--->|Removing intermediate|Successfully (built|tagged))")
# `--progress=plain` starts each line with the number of its step.
_PLAIN_STEP = re.compile(r"#\d+ (\[.*|exporting to image)$")
_PLAIN_OUTPUT = re.compile(r"#\d+ \d+\.\d+ (.*)")
_PLAIN_ERROR = re.compile(r"(?:#\d+ )?ERROR: (.*)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# In the words of uv, urllib, apt and git.
_UNREACHABLE_HOST = re.compile(
    "dns error|tcp connect error|urlopen error|failure resolving|Could not resolve"
)
_PIPS_STEP = "the installer"  # whose words change with the base image's pip


class BuildOutput:
    def __init__(self, recipe: Recipe, log: BuildLog) -> None:
        self._log, self._partial_line = log, ""
        self._to_come: dict[str, Step | str] = {"tools": _PIPS_STEP, "split": "the lock"}
        self._to_come |= {step.layer.name: step for step in recipe.steps}
        self.stages: list[str] = []
        """The image of each stage that the classic builder has finished."""
        self.problem: str | None = None
        """The builder's first error."""
        self.last_line = ""
        self.may_have_missed_a_host = False
        """Whether the latest step may have failed because it could not reach a host."""

    def read_buildkit(self, line: str) -> None:
        line = _COLOUR.sub("", line).rstrip()
        self.last_line = line or self.last_line
        if found := _PLAIN_STEP.match(line):
            self._begin(found[1])
        elif found := _PLAIN_OUTPUT.match(line):
            self._add(found[1])
        elif found := _PLAIN_ERROR.match(line):
            self.problem = self.problem or found[1]

    def read_classic(self, message: Json) -> None:
        self.problem = self.problem or error_in(message)
        if stage := message.get("aux", {}).get("ID"):
            self.stages.append(stage)
        # Only whole lines go on, since half a password would escape redaction.
        text = self._partial_line + message.get("stream", "\n" if self.problem else "")
        *lines, self._partial_line = _COLOUR.sub("", text).split("\n")
        for line in lines:
            if _CLASSIC_STEP.match(line):
                self._begin(line)
            elif not _CLASSIC_NOISE.match(line):
                self._add(line)

    def _begin(self, instruction: str) -> None:
        if instruction == "exporting to image":
            self._log.progress.begin("Writing the image")
        run = _RUN.search(instruction)
        # BuildKit may name a step twice, and need not name the steps that it has cached.
        while run and run[1] in self._to_come:
            self._log.begin(step := self._to_come.pop(next(iter(self._to_come))))
            self.may_have_missed_a_host = step == _PIPS_STEP

    def _add(self, line: str) -> None:
        self.may_have_missed_a_host |= bool(_UNREACHABLE_HOST.search(line))
        self._log.add(line)
