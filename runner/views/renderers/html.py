"""A document as one HTML file, which needs no other file and runs no script."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import count

from markupsafe import Markup, escape

from runner.search.rates import interval
from runner.views.board import percent_below
from runner.views.console import printable_in_file
from runner.views.document import (
    GAP,
    Block,
    Code,
    Command,
    Conclusion,
    Document,
    ErrorLine,
    Listing,
    Paragraph,
    Plot,
    Point,
    Section,
    Table,
    TableCell,
    Text,
    ValuePlot,
    spans,
)
from runner.views.renderers.value_plot import value_plot

_PAGE = Markup("""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<header><h1>{title}</h1><p class="dim">{subtitle}</p></header>
<main>
{body}
</main>
</body>
</html>""")
# So that no tone or status depends on its colour.
_TONE_SIGNS = {"good": "✓", "bad": "✕", "warning": "!", "neutral": "○"}
_STATUS_SIGNS = {"pass": "✓", "flaky": "◐", "fail": "✕", "idle": "?"}
_STATUS_SIGNS |= {"unavailable": "∅", "error": "!", "skipped": "·"}
# A plot has the failure rate above and the belief below. These are in pixels.
_LEFT, _RATE_BASE, _RATE_HEIGHT, _BELIEF_BASE, _BELIEF_HEIGHT = 56, 166, 130, 336, 70
_NARROWEST_STEP, _WIDEST_STEP, _USUAL_WIDTH = 58, 140, 760


def render(document: Document, title: str, subtitle: str) -> str:
    style = Markup(files("runner.views.renderers").joinpath("page.css").read_text("utf-8"))
    body = _blocks(document, 2, count(1))
    return str(_PAGE.format(title=title, subtitle=subtitle, style=style, body=body))


def _tag(name: str, css_class: str, *children: str, **attributes: object) -> Markup:
    """Escapes every attribute, and every child that is not itself the result of this function."""
    given = {"class": css_class} if css_class else {}
    given |= {key.replace("_", "-"): str(value) for key, value in attributes.items()}
    opening = "".join(f' {key}="{_escaped(value)}"' for key, value in given.items())
    return Markup(f"<{name}{opening}>{''.join(map(_escaped, children))}</{name}>")


def _escaped(text: str) -> Markup:
    return text if isinstance(text, Markup) else escape(printable_in_file(text))


def _inline(text: Text) -> Markup:
    parts = ((_tag("code", "", p) if isinstance(p, Code) else p, s) for p, s in spans(text))
    return Markup().join(_tag("span", s, part) if s else _escaped(part) for part, s in parts)


def _blocks(blocks: Document, level: int, ids: Iterator[int]) -> Markup:
    return Markup("\n").join(_block(block, level, ids) for block in blocks if block is not GAP)


def _block(block: Block, level: int, ids: Iterator[int]) -> Markup:
    match block:
        case Paragraph(text, style, _, meter):
            bar = "" if meter is None else _tag("meter", "", value=meter, aria_hidden="true")
            return _tag("p", style, bar, _inline(text))
        case Section() | Conclusion():
            return _headed(block, level, _blocks(block.body, level + 1, ids))
        case Table():
            return _tag("div", "scroll", _table(block, ids))
        case ErrorLine(line):
            return _tag("pre", "error", line)
        case Command(purpose, line):
            return _tag("p", "purpose", purpose) + _tag("pre", "command", line)
        case Listing(text, language):
            return _tag("pre", "" if language else "log", _tag("span", "", text), tabindex=0)
        case Plot():
            return _tag("div", "scroll", _plot(block))
        case ValuePlot():
            return _tag("div", "scroll", value_plot(block))


def _headed(block: Section | Conclusion, level: int, body: Markup) -> Markup:
    heading = _inline(block.heading)
    if isinstance(block, Conclusion):
        sign = _tag("span", "sign", _TONE_SIGNS[block.tone], aria_hidden="true")
        title = _tag(f"h{level}", "", sign, heading)
        return _tag("article", f"conclusion is-{block.tone}", title, body)
    if block.is_folded:
        return _tag("details", "", _tag("summary", "", heading), body)
    return _tag("section", "", _tag(f"h{level}", "", heading), body)


def _table(table: Table, ids: Iterator[int]) -> Markup:
    head = _tag("tr", "", *(_tag("th", "", _cell(c, ids), scope="col") for c in table.headings))
    rows = []
    for first, *others in table.rows:
        cells = (_tag("td", "", _cell(cell, ids)) for cell in others)
        rows += [_tag("tr", "", _tag("th", "", _cell(first, ids), scope="row"), *cells), "\n"]
    kind = "matrix" if table.is_matrix else "plain"
    return _tag("table", kind, _tag("thead", "", head), _tag("tbody", "", *rows))


def _cell(cell: Text | TableCell, ids: Iterator[int]) -> Markup:
    if not isinstance(cell, TableCell):
        return _inline(cell)
    text, note = _inline(cell.text), _tag("small", "", _inline(cell.note))
    if not cell.details:
        return text + note
    name, sign = f"cell-{next(ids)}", _STATUS_SIGNS[cell.status]
    face = _tag("b", "", _tag("span", "", sign, aria_hidden="true"), " ", text)
    heat = f"--heat: {25 + 75 * (cell.failure_rate or 1):.0f}%"
    tile = _tag("button", f"cell {cell.status}", face, note, popovertarget=name, style=heat)
    close = _tag("button", "close", "Close", popovertarget=name, popovertargetaction="hide")
    label, details = _inline(cell.details.heading).striptags(), _block(cell.details, 3, ids)
    return tile + _tag(
        "div", "", close, details, id=name, popover="", role="dialog", aria_label=label
    )


def _plot(plot: Plot) -> Markup:
    step = max(_NARROWEST_STEP, min(_WIDEST_STEP, _USUAL_WIDTH // len(plot.points)))
    width = max(_LEFT + len(plot.points) * step + 8, 420)
    rate_title = f"Failure rate by {plot.axis} version, with its 95% interval"
    belief_title = "Belief that the change lies between two neighbours"
    parts = [
        _tag("text", "title", rate_title, x=0, y=14),
        _tag("text", "title", belief_title, x=0, y=_BELIEF_BASE - _BELIEF_HEIGHT - 22),
    ]
    lines = [(share, _rate_y(share)) for share in (0, 0.5, 1)]
    for share, y in (*lines, (0, _BELIEF_BASE), (1, _BELIEF_BASE - _BELIEF_HEIGHT)):
        parts.append(_tag("line", "grid", x1=_LEFT, x2=width, y1=y, y2=y))
        parts.append(_tag("text", "axis", f"{share:.0%}", x=_LEFT - 8, y=y + 4))
    for number, point in enumerate(plot.points):
        parts += _marks(point, _LEFT + number * step, _LEFT + number * step + step // 2)
    label = "Failures of trials: " + ". ".join(f"{p.value} {_count(p)}" for p in plot.points)
    return _tag(
        "svg", "", *parts, width=width, height=_BELIEF_BASE + 28, role="img", aria_label=label
    )


def _marks(point: Point, left: int, x: int) -> Iterator[Markup]:
    if point.trials:
        low, high = map(_rate_y, interval(point.failures, point.trials))
        bar = _tag("path", "", d=f"M{x - 5} {low}h10m-5 0V{high}m-5 0h10")
        dot = _tag("circle", "", cx=x, cy=_rate_y(point.failures / point.trials), r=5.5)
        yield _tag("g", "rate failing" if point.failures else "rate", bar, dot)
    yield _tag("text", "", point.value, x=x, y=_RATE_BASE + 22)
    yield _tag("text", "count", _count(point), x=x, y=_RATE_BASE + 37)
    yield _tag("text", "", point.value, x=x, y=_BELIEF_BASE + 20)
    if point.chance >= 0.01:
        height = round(point.chance * _BELIEF_HEIGHT)
        yield _tag("rect", "belief", x=left - 12, y=_BELIEF_BASE - height, width=24, height=height)
        yield _tag("text", "", percent_below(point.chance), x=left, y=_BELIEF_BASE - height - 5)


def _rate_y(rate: float) -> float:
    return round(_RATE_BASE - rate * _RATE_HEIGHT, 1)


def _count(point: Point) -> str:
    if point.trials:
        return f"{point.failures}/{point.trials}"
    return "untestable" if point.is_untestable else "not run"
