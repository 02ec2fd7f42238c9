"""Filling in the templates of a profile's page and notebook cell."""

from collections.abc import Sequence
from typing import Protocol

from ndalloc import _native
from ndalloc._profile.line import COLUMNS, place, printable

# The chart's areas from below, in colours that stay apart in colour-blind sight.
AREAS = {
    "rest of the process": (176, 180, 186),
    "live": (0, 114, 178),
    "cached": (230, 159, 0),
}


class Sampled(Protocol):
    samples: Sequence[dict[str, float]]


def render(template: str, *, report: Sampled | None, **values: object) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"place": place, "printable": printable}
    chart = report and _native.profile_chart(report.samples, list(AREAS.values()))
    return templates.get_template(template).render(
        report=report, chart=chart, areas=AREAS, columns=COLUMNS, **values
    )
