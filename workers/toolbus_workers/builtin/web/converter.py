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
from frostwork.encoding import decode, detect_encoding
from turbohtml import Element, Markdown
from turbohtml.clean import strip_comments_node

_LIMITS = {resource.RLIMIT_AS: 2**30, resource.RLIMIT_CPU: 60}
_MAX_CHARS = 50_000_000
_UNREAD = "title, script, style, template, svg, iframe, noembed"
_LINKS = {"href", "src", "poster"}
_READ_ATTRIBUTES = {"alt", "title", "start", "align", "colspan", "rowspan", "type", "checked"}
_READ_ONLY_ON = {("li", "value"), ("pre", "class"), ("code", "class")}
_TOO_DEEP = ":is(ul, ol, menu, blockquote) " * 9
_SELF_CLOSED = re.compile(r"""<(?!br\b)([\w:-]++)(?:"[^"<]*"|'[^'<]*'|[^<>"'])*+(?<=/)>""")
_FRAME_TAGS = re.compile(r"(?i)</?(frameset|noframes)\b[^<>]*>")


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
        is_xml = media_type.endswith("xml")
    else:
        is_html = bool(re.search(rb"(?i)<(!doctype )?html", body[:1024]))
        is_xml = body.startswith(b"<?xml")
    if not (is_html or is_xml):
        charset = charset or "utf-8"  # Other text can only quote a declaration.
    text = decode(body, detect_encoding(body, charset)).removeprefix("\ufeff")
    if is_html and is_xml:
        # In HTML, <script/> stays open. The XML parser is no way out, since it refuses &nbsp;.
        text = _SELF_CLOSED.sub(r"\g<0></\1>", text)
    return _markdown(text, url) if is_html else ("", text)


def _markdown(html: str, url: str) -> tuple[str, str]:
    # Without these tags, what a page offers in place of its frames is parsed as its body.
    page = turbohtml.parse(_FRAME_TAGS.sub("", html), positions=False)
    title, base = page.select_one("title"), page.base_url(url)
    page.remove(_UNREAD)
    # The library writes some odd markup out as it is, so nothing unread may stay in the tree.
    # Its sanitizer is of no use here, since that turns misnested tags into text.
    strip_comments_node(page)
    for element in page.select("*"):
        for name in list(element.attrs):
            if name in _LINKS and (link := _absolute(base, element.attrs[name])):
                element.attrs[name] = link
            elif name not in _READ_ATTRIBUTES and (element.tag, name) not in _READ_ONLY_ON:
                del element.attrs[name]
    # Uneven tables and deep nesting would stay HTML.
    for table in page.select("table"):
        _make_rectangular(table)
    for block in page.select(f"{_TOO_DEEP}, {_TOO_DEEP} li"):
        block.wrap_children(Element("div"))
        block.unwrap()
    return " ".join(title.text.split())[:300] if title else "", page.to_markdown(_STYLE)


def _make_rectangular(table: Element) -> None:
    """Put empty cells where a span or a short row leaves a gap."""
    rows: list[tuple[Element, dict[int, Element]]] = []
    for section in table.select(":scope > :is(thead, tbody, tfoot)"):
        taken_until: dict[int, int] = {}
        for y, row in enumerate(section.select(":scope > tr")):
            x, cells = 0, {}
            for cell in row.select(":scope > :is(td, th)"):
                while taken_until.get(x, 0) > y:
                    x += 1
                cells[x] = cell
                end = x + (_pop_span(cell, "colspan") or 1)
                height = _pop_span(cell, "rowspan") or sys.maxsize  # 0 means all further rows.
                taken_until |= dict.fromkeys(range(x, end), y + height)
                x = end
            if cells:
                rows.append((row, cells))
    width = max((max(cells) + 1 for _, cells in rows), default=0)
    for row, cells in rows:
        row.extend([cells.get(x) or Element("td") for x in range(width)])


def _pop_span(cell: Element, name: str) -> int:
    digits = re.match(r"\d{1,3}", str(cell.attrs.pop(name, "")))
    return int(digits[0]) if digits else 1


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
