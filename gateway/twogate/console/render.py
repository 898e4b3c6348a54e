"""From a template to a page. Whatever a template prints is escaped, and can be seen."""

import functools
import json
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from fastapi import Request
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from twogate import __version__
from twogate.console.access import ROOT
from twogate.formats.text import leaves_no_mark

if TYPE_CHECKING:
    import jinja2

_NOT_PLAIN = re.compile(r"[^\t\n -~]")


def page(request: Request, template: str, status: int = 200, /, **facts: Any) -> HTMLResponse:
    visitor = getattr(request.state, "visitor", None)
    html = _templates().get_template(template).render(facts, visitor=visitor, path=request.url.path)
    return HTMLResponse(html, status)


def url(path: str, **query: object) -> str:
    """A console address. Outside text goes in `query`, where no `/` or `..` means anything."""
    given = {key: value for key, value in query.items() if value not in (None, "")}
    text = urlencode(given, quote_via=quote, errors="surrogatepass")
    return f"{ROOT}/{quote(path)}{'?' if text else ''}{text}"


def shown(value: object) -> Markup:
    """Outside text as an element's content. What leaves no mark is named, and stands out."""
    named = _named(str(escape(str(value))), '<mark class="unseen">U+{:04X}</mark>')
    return Markup(f"<bdi>{named}</bdi>")


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def _named(text: str, pattern: str) -> str:
    return _NOT_PLAIN.sub(
        lambda found: pattern.format(ord(found[0])) if leaves_no_mark(found[0]) else found[0], text
    )


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2  # here, since a replica that only agents use shows no page

    def printable(value: object) -> object:
        """The net under `shown`, and what serves in attributes."""
        if value is None or isinstance(value, Markup | jinja2.Undefined):
            return "" if value is None else value
        return _named(str(value), "⟨U+{:04X}⟩")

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
        "json": as_json,
        "duration": duration,
        "number": "{:,}".format,
    }
    return templates
