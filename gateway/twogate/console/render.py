"""Renders templates. Whatever they print is escaped, and invisible characters are named."""

import functools
import json
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from fastapi import Request
from markupsafe import Markup
from starlette.responses import HTMLResponse

from twogate import __version__
from twogate.console.access import ROOT
from twogate.console.markup import name_invisible, shown

if TYPE_CHECKING:
    import jinja2


def page(request: Request, template: str, status: int = 200, /, **facts: Any) -> HTMLResponse:
    """Render a template with these facts, and with the visitor and the path."""
    visitor = getattr(request.state, "visitor", None)
    html = _templates().get_template(template).render(facts, visitor=visitor, path=request.url.path)
    return HTMLResponse(html, status)


def url(path: str, **query: object) -> str:
    """Return a console address. Outside text must go in `query`, where `/` means nothing."""
    given = {key: value for key, value in query.items() if value not in (None, "")}
    text = urlencode(given, quote_via=quote, errors="surrogatepass")
    return f"{ROOT}/{quote(path)}{'?' if text else ''}{text}"


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def duration(seconds: float) -> str:
    """Return a length of time in its largest unit, such as `1.5 min`."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2  # here, since a replica that only agents use shows no page

    def printable(value: object) -> object:
        """Name invisible characters in attributes, and wherever a template forgets `shown`."""
        if value is None or isinstance(value, Markup | jinja2.Undefined):
            return "" if value is None else value
        return name_invisible(str(value), "⟨U+{:04X}⟩")

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("twogate.console"),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {"url": url, "version": __version__}
    templates.filters |= {
        "shown": shown,
        "json": _as_json,
        "duration": duration,
        "number": "{:,}".format,
    }
    return templates
