"""Drawing measured values as SVG: each stack's spread, or two runs' curves."""

from collections.abc import Callable, Iterator, Sequence

from markupsafe import Markup

from runner.model.units import format_quantity
from runner.views.document import ValuePlot

_LEFT, _TOP, _HEIGHT, _WIDTH, _STEP = 72, 12, 160, 640, 96
_LARGEST = 1e299  # what is beyond stands for NaN


def value_plot(plot: ValuePlot) -> Markup:
    values = [v for each in plot.spreads for v in (0, each.low, each.high)]
    values += [v for curve in plot.curves for v in curve.values if abs(v) < _LARGEST]
    low, high = min(values, default=0), max(values, default=1)

    def y(value: float) -> float:
        return round(_TOP + _HEIGHT * (high - value) / (high - low or 1), 1)

    width = _LEFT + (_WIDTH if plot.curves else max(3, len(plot.spreads)) * _STEP)
    parts = [
        Markup(
            '<line class="grid" x1="{0}" x2="{1}" y1="{2}" y2="{2}"/>'
            '<text class="axis" x="{3}" y="{4}">{5}</text>'
        ).format(_LEFT, width, y(value), _LEFT - 8, y(value) + 4, format_quantity(value, plot.unit))
        for value in (low, (low + high) / 2, high)
    ]
    parts += [*_spreads(plot, y), *_curves(plot, y)]
    label = ". ".join(plot_lines(plot))
    svg = Markup('<svg width="{}" height="{}" role="img" aria-label="{}">{}</svg>')
    return svg.format(width, _TOP + _HEIGHT + 34, label, Markup().join(parts))


def _spreads(plot: ValuePlot, y: Callable[[float], float]) -> Iterator[Markup]:
    mark = Markup(
        '<g class="rate"><path d="M{0} {2}h10m-5 0V{3}m-5 0h10"/>'
        '<circle cx="{1}" cy="{4}" r="5.5"/></g><text x="{1}" y="{5}">{6}</text>'
    )
    for number, each in enumerate(plot.spreads):
        x = _LEFT + number * _STEP + _STEP // 2
        yield mark.format(
            x - 5, x, y(each.low), y(each.high), y(each.median), _TOP + _HEIGHT + 22, each.name
        )


def _curves(plot: ValuePlot, y: Callable[[float], float]) -> Iterator[Markup]:
    line = Markup(
        '<polyline class="{0}" points="{1}"/><text class="{0}" x="{2}" y="{3}">{4}</text>'
    )
    longest = max((len(curve.values) for curve in plot.curves), default=0)
    for number, (curve, kind) in enumerate(
        zip(plot.curves, ("curve", "curve other"), strict=False)
    ):
        points = " ".join(
            f"{_LEFT + _WIDTH * n / max(1, longest - 1):.1f},{y(value)}"
            for n, value in enumerate(curve.values)
            if abs(value) < _LARGEST
        )
        yield line.format(
            kind, points, _LEFT + _WIDTH * (1 + number) // 3, _TOP + _HEIGHT + 22, curve.name
        )


def plot_lines(plot: ValuePlot) -> list[str]:
    """The same in words, for a terminal and for Markdown."""
    names = [each.name for each in plot.spreads] + [each.name for each in plot.curves]
    width = max(map(len, names), default=0)
    lines = []
    for each in plot.spreads:
        low, median, high = (
            format_quantity(v, plot.unit) for v in (each.low, each.median, each.high)
        )
        lines.append(f"{each.name:{width}}  {median:>9}  ({low} to {high})")
    return lines + [f"{each.name:{width}}  {_some_of(each.values)}" for each in plot.curves]


def _some_of(values: Sequence[float]) -> str:
    step = -(-len(values) // 7)
    return " ".join(f"{format_quantity(value, ''):>8}" for value in values[::-step][::-1])
