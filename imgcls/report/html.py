"""Filling in the HTML templates."""

import jinja2

from imgcls import storage
from imgcls.outputs import sealed


def render(template: str, **values: object) -> bytes:
    """Autoescaping keeps every name that came from a user as text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("imgcls.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": "{:.3f}".format,
        "percent": "{:.0%}".format,
        "count": "{:,.0f}".format,
        "basename": storage.basename,
    }
    return sealed(
        environment.get_template(template).render(values).encode(errors="backslashreplace")
    )
