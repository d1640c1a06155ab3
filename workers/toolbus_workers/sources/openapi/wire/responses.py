"""An HTTP response as a tool's answer, or as the fault that it stands for."""

import asyncio
import base64
import codecs
import contextlib
import re
from collections.abc import Collection
from typing import Any
from urllib.parse import quote

import httpx2
import msgspec

from toolbus.model.bounds import too_deep
from toolbus.model.errors import RETRIED, Kind, PermissionDeniedError
from toolbus.text.sensitive import is_well_known
from toolbus_workers.model import statuses
from toolbus_workers.model.tool import ToolAnswer
from toolbus_workers.outbound.answers import json_answer
from toolbus_workers.outbound.faults import TooLargeError
from toolbus_workers.outbound.http import read_past, refusal
from toolbus_workers.sources.openapi.wire import media
from toolbus_workers.sources.openapi.wire.media import Form
from toolbus_workers.sources.openapi.wire.secrets import Secrets

Block = dict[str, Any]
_MAX_EXPLANATION = 16 * 1024
_PATIENCE_FOR_EXPLANATION = 0.25
_LEADS_ON = re.compile(
    r"(operation-)?location|link|content-range"
    r"|(.*-)?(cursor|next|page|pages|pagination|total|continuation|has-more)(-.*)?"
)
_SHOWN_FOR_HEAD = ("content-type", "content-length", "last-modified", "etag")
_NEVER_SHOWN = re.compile(r"content-(type|length)|access-control-.*|.*rate-?limit.*|date|server")


async def answer_to(
    response: httpx2.Response, limit: int, declared_headers: Collection[str], secrets: Secrets
) -> ToolAnswer:
    """Raises UpstreamLostError or PermissionDeniedError."""
    status, method = response.status_code, response.request.method
    # 303 is how a write says that it has worked, and where its result is.
    if not (response.is_success or status == 304 or (status == 303 and method != "GET")):
        said = _redirect(response) if 300 <= status < 400 else await _refusal(response, secrets)
        if statuses.of_http(status).kind is Kind.PERMISSION:
            raise PermissionDeniedError(secrets.hidden_in(said))
        return _answer([_text(secrets.hidden_in(said))], is_error=True)
    if len(body := await read_past(response, limit)) > limit:
        raise TooLargeError(limit)
    lines, notes = _header_lines(response, declared_headers), []
    if lines or not body or status == 202:
        notes.append(_text(secrets.hidden_in("\n".join((_status(response), *lines)))))
    if not body:
        return _answer(notes)
    form = media.form_of(response.headers.get("content-type", ""))
    if form in (Form.BYTES, Form.MULTIPART) or (text := _as_text(response, body)) is None:
        return _answer([_binary(response, body), *notes])
    text = secrets.hidden_in_links(text)
    if form in (Form.JSON, Form.ANY):
        with contextlib.suppress(ValueError, RecursionError):
            if not too_deep(msgspec.json.decode(text)):
                return json_answer(msgspec.json.format(text.encode(), indent=-1), *notes)
    return _answer([_text(text), *notes])


def _redirect(response: httpx2.Response) -> str:
    place = response.headers.get("location", "nowhere")
    said = f"{_status(response)}: it leads to {place}, and was not followed."
    # Web frameworks answer so both after a write and in place of it, for want of a login.
    if response.status_code == 302 and response.request.method not in ("GET", "HEAD"):
        said += " It may have taken effect, so check that before you call it again."
    return said


async def _refusal(response: httpx2.Response, secrets: Secrets) -> str:
    """Raises UpstreamLostError if another try may fare better."""
    if statuses.of_http(response.status_code).kind in RETRIED:
        fault = refusal(response)
        # The status has decided, so a body that is slow or broken must change nothing.
        with contextlib.suppress(httpx2.HTTPError, OSError):
            async with asyncio.timeout(_PATIENCE_FOR_EXPLANATION):
                fault.detail = secrets.hidden_in(await _explanation(response))
        raise fault
    explanation = await _explanation(response)
    return f"{_status(response)}: {explanation}" if explanation else _status(response)


async def _explanation(response: httpx2.Response) -> str:
    body = await read_past(response, _MAX_EXPLANATION)
    explanation = (_as_text(response, body) or body.decode(errors="replace")).strip()
    return f"{explanation} …" if len(body) > _MAX_EXPLANATION else explanation


def _status(response: httpx2.Response) -> str:
    status = response.status_code
    return f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()


def _header_lines(response: httpx2.Response, declared: Collection[str]) -> list[str]:
    def is_shown(name: str) -> bool:
        if response.request.method == "HEAD" and name in _SHOWN_FOR_HEAD:
            return True
        is_useful = name in declared or _LEADS_ON.fullmatch(name)
        return bool(is_useful) and not (_NEVER_SHOWN.fullmatch(name) or is_well_known(name))

    return [f"{name}: {value}" for name, value in response.headers.items() if is_shown(name)]


def _as_text(response: httpx2.Response, body: bytes) -> str | None:
    """None if that would lose bytes."""
    with contextlib.suppress(ValueError, LookupError):
        charset = codecs.lookup(response.encoding or "utf-8").name
        # These are no character sets, and take minutes on a large body.
        if charset not in ("punycode", "idna"):
            return body.decode(charset).removeprefix("\ufeff")
    return None


def _binary(response: httpx2.Response, body: bytes) -> Block:
    media_type = media.essence(response.headers.get("content-type", "")) or media.BYTES
    data, kind = base64.b64encode(body).decode(), media_type.partition("/")[0]
    if kind in ("image", "audio"):
        return {"type": kind, "data": data, "mimeType": media_type}
    # The rest of the URL may be secret, and is of no use to a caller.
    uri = f"file:///{quote(response.url.path.rpartition('/')[2])}"
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "blob": data}}


def _text(said: str) -> Block:
    return {"type": "text", "text": said}


def _answer(content: list[Block], is_error: bool = False) -> ToolAnswer:
    return ToolAnswer(msgspec.json.encode({"content": content, "isError": is_error}), is_error)
