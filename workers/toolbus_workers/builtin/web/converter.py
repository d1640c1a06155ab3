"""A program that turns a page into text. It imports nothing of toolbus, so that it starts quickly.

In: a line of JSON, [url, media type, charset], and then the body. Out: JSON, [title, text].
"""

import contextlib
import json
import re
import resource
import sys
from urllib.parse import urljoin

import turbohtml
from turbohtml import Element, Markdown
from w3lib.encoding import html_to_unicode

_LIMITS = {resource.RLIMIT_AS: 2**30, resource.RLIMIT_CPU: 60}
_MAX_CHARS = 50_000_000
_UNREAD = "title, script, style, template, svg, iframe"


def _video(video: Element, text: str) -> str:
    poster, source = video.attr("poster"), video.select_one("source[src]") or video
    shown = f"![{text}]({poster})" if poster else text
    return f"[{shown}]({url})" if (url := video.attr("src") or source.attr("src")) else shown


_STYLE = Markdown(
    escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False),
    tables=Markdown.Tables(cell_blocks="text"),
    converters={"video": _video},
)


def convert(body: bytes, url: str, media_type: str, charset: str | None) -> tuple[str, str]:
    if media_type:
        is_html = media_type in ("text/html", "application/xhtml+xml")
    else:
        is_html = bool(re.search(rb"(?i)<(!doctype )?html", body[:1024]))
    if media_type.endswith("json"):
        charset = charset or "utf-8"  # The format says so, whatever markup its strings quote.
    _, text = html_to_unicode(charset and f"charset={charset}", body)
    return _markdown(text, url) if is_html else ("", text)


def _markdown(html: str, url: str) -> tuple[str, str]:
    page = turbohtml.parse(html, positions=False)
    title, base = page.select_one("title"), page.base_url(url)
    page.remove(_UNREAD)
    for name in ("href", "src", "poster"):
        for element in page.select(f"[{name}]"):
            if link := _absolute(base, element.attrs.pop(name)):
                element.attrs[name] = link
    # Markdown has no wide cells, and a table with one would stay HTML.
    for cell in page.select("td[colspan], th[colspan]"):
        width = re.match(r"\d{1,3}", str(cell.attrs.pop("colspan")))
        cell.insert_after(*(Element("td") for _ in range(1, int(width[0]) if width else 1)))
    return " ".join(title.text.split())[:300] if title else "", page.to_markdown(_STYLE)


def _absolute(base: str, link: object) -> str:
    """A link that the model can follow, or none."""
    with contextlib.suppress(ValueError):
        if (url := urljoin(base, str(link).strip())).startswith(("http:", "https:", "mailto:")):
            return url
    return ""


def main() -> None:
    for kind, most in _LIMITS.items():
        with contextlib.suppress(ValueError, OSError):  # Already lower, or not on this system.
            resource.setrlimit(kind, (most, most))
    about = json.loads(sys.stdin.buffer.readline())
    try:
        title, text = convert(sys.stdin.buffer.read(), *about)
    except MemoryError:
        sys.exit(1)
    if len(text) > _MAX_CHARS:
        sys.exit(1)
    sys.stdout.buffer.write(json.dumps([title, text], ensure_ascii=False).encode(errors="replace"))


if __name__ == "__main__":
    main()
