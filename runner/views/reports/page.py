"""One HTML file that needs nothing else, and runs no script."""

import jinja2
from markupsafe import Markup

from runner import __version__
from runner.model.units import count, format_duration
from runner.views.reports import grid, plot, summary
from runner.views.results.bisect import component_name
from runner.views.results.mitigation import rate_text
from runner.views.results.run_table import cell_words
from runner.views.results.stacks import describe
from runner.workflows.expectations import expected, news
from runner.workflows.report import Report

# So that no status depends on its colour.
_SIGNS = {"pass": "✓", "flaky": "◐", "fail": "✕", "unavailable": "∅", "error": "!", "skipped": "·"}


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("runner.views.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else summary.plain(value),
    )
    environment.tests["quoted"] = lambda part: isinstance(part, summary.Quoted)
    helpers = (
        count,
        describe,
        format_duration,
        rate_text,
        cell_words,
        component_name,
        expected,
        news,
    )
    return environment.get_template("page.html.j2").render(
        report=report,
        version=__version__,
        signs=_SIGNS,
        grid=grid,
        plot=plot,
        summary=summary,
        **{helper.__name__: helper for helper in helpers},
    )
