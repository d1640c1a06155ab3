"""From what a server sent to what the model reads."""

import asyncio
import contextlib
import json
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from toolbus import RateLimitError, ToolError, TransientError

# A call keeps its place under the tool's concurrency while it waits, so no site may ask for long.
LONGEST_PAUSE = 20.0
_PASSING = (408, 502, 503, 504)
_ERROR_CHARS = 2000
_CONVERTER = Path(__file__).with_name("converter.py")


@dataclass(frozen=True)
class Page:
    url: str
    """After redirects."""
    status: int
    body: bytes
    media_type: str
    charset: str | None
    retry_after: str | None
    is_cut: bool
    remark: str = ""


async def excerpt(page: Page, offset: int, max_chars: int) -> str:
    """A part of the page's text, which says what is left out. An HTTP error is raised."""
    if page.status == 429:
        raise _rate_limit(page.retry_after)
    if page.status in _PASSING:
        raise TransientError(f"the site answered HTTP {page.status}")
    title, text = await _convert(page)
    if page.status >= 300:
        raise ToolError(f"{page.url} answered HTTP {page.status}.\n\n{text[:_ERROR_CHARS]}".strip())
    if offset and offset >= len(text):
        raise ToolError(f"The page has only {len(text)} characters. Give a smaller offset.")

    end = offset + max_chars
    parts = [f"URL: {page.url}" + (f"\nTitle: {title}" if title else "")]
    parts.append(text[offset:end] or "[The page has no text.]")
    if end < len(text):
        rest = f"Call again with offset={end} for the rest."
        parts.append(f"[Cut at character {end} of {len(text)}. {rest}]")
    if page.is_cut:
        parts.append(
            f"[Only the page's first {len(page.body)} bytes were read. "
            "To get the rest, an operator must raise max_bytes.]"
        )
    if page.remark:
        parts.append(f"[{page.remark}]")
    return "\n\n".join(parts)


def _rate_limit(retry_after: str | None) -> RateLimitError:
    error = RateLimitError("the site answered HTTP 429", retry_after, only_this_call=True)
    if (asked := error.retry_after) is None:
        return error
    said = f"{error}, and asks for a pause of {asked:.0f} s"
    return RateLimitError(said, min(asked, LONGEST_PAUSE), only_this_call=True)


async def _convert(page: Page) -> tuple[str, str]:
    """The title and the text. A page can take long, and unlike a thread, a process can be ended."""
    about = json.dumps([page.url, page.media_type, page.charset]).encode()
    pipe = asyncio.subprocess.PIPE
    # In a session of its own, Ctrl-C does not reach it while the worker finishes its calls.
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", _CONVERTER, stdin=pipe, stdout=pipe, start_new_session=True
    )
    try:
        output, _ = await process.communicate(about + b"\n" + page.body)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode == -signal.SIGTERM:
        raise TransientError("the process that read the page was stopped")
    if process.returncode:
        raise ToolError(f"{page.url} is too complex to turn into text.")
    title, text = json.loads(output)
    if "\0" in text[:1024]:
        raise ToolError(f"{page.url} is a binary file. This tool reads only HTML and text.")
    return title, text
