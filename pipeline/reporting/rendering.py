"""Rendering the templates. All values are HTML-escaped."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined

from pipeline.common.formatting import escape_unprintable, format_count, format_duration


def format_local_time(timestamp: datetime, zone: ZoneInfo) -> str:
    """Return `timestamp` in `zone`, with the zone's abbreviation."""
    return f"{timestamp.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


_TEMPLATES = Environment(
    loader=PackageLoader("pipeline.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    function.__name__: function
    for function in (format_local_time, format_count, format_duration, escape_unprintable)
}


def render_template(template: str, **values: Any) -> str:
    """Render the file called `template` in templates/."""
    return _TEMPLATES.get_template(template).render(values)
