"""Where the marks go in the plot of a bisect: failure rate above, belief below."""

from dataclasses import dataclass

from runner.search.rates import interval
from runner.views.board import percent_below
from runner.views.json_output import Json

LEFT, RATE_TOP, RATE_HEIGHT, BELIEF_TOP, BELIEF_HEIGHT, HEIGHT = 56, 36, 130, 266, 70, 364
_NARROWEST, _USUAL_WIDTH = 58, 760


@dataclass(frozen=True)
class Mark:
    x: float
    label: str
    count: str
    rate: tuple[float, float, float] | None
    """The heights of the estimate, and of its interval's two ends."""
    has_failures: bool
    belief_x: float
    belief_height: float
    belief: str


def marks_of(found: Json, search: Json) -> tuple[float, list[Mark]]:
    """The plot's width, and a mark for each candidate."""
    step = max(_NARROWEST, min(140, _USUAL_WIDTH / len(found["candidates"])))
    untested, marks = {stack["id"] for stack in found["untested"]}, []
    columns = found["candidates"], search["failures"], search["trials"], search["belief"]
    for place, (stack, failures, trials, belief) in enumerate(zip(*columns, strict=True)):
        low, high = interval(failures, trials) if trials else (0, 0)
        blank = "untestable" if stack["id"] in untested else "not run"
        marks.append(
            Mark(
                x=round(LEFT + (place + 0.5) * step, 1),
                label=stack["value"],
                count=f"{failures}/{trials}" if trials else blank,
                rate=(_y(failures / trials), _y(low), _y(high)) if trials else None,
                has_failures=failures > 0,
                belief_x=round(LEFT + place * step, 1),
                belief_height=round(belief * BELIEF_HEIGHT, 1),
                belief=percent_below(belief) if belief >= 0.01 else "",
            )
        )
    return round(LEFT + len(marks) * step + 8), marks


def _y(rate: float) -> float:
    return round(RATE_TOP + (1 - rate) * RATE_HEIGHT, 1)
