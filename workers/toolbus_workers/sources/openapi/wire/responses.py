"""An HTTP response as a tool's answer, or as the fault that it stands for."""

import base64
import codecs
import contextlib
import re
from collections.abc import Callable, Collection
from typing import Any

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

Block = dict[str, Any]
Hide = Callable[[str], str]
_MAX_EXPLANATION = 16 * 1024
_ALWAYS_SHOWN = ("location", "link", "content-range", "x-total-count", "operation-location")
_SHOWN_FOR_HEAD = ("content-type", "content-length", "last-modified", "etag")
_NEVER_SHOWN = re.compile(r"content-(type|length)|access-control-.*|.*rate-?limit.*|date|server")


async def answer_to(
    response: httpx2.Response, limit: int, declared_headers: Collection[str], hide: Hide
) -> ToolAnswer:
    """Raises UpstreamLostError or PermissionDeniedError."""
    status, method = response.status_code, response.request.method
    # 303 is how a write says that it has worked, and where its result is.
    if not (response.is_success or status == 304 or (status == 303 and method != "GET")):
        return await _failure(response, hide)
    if len(body := await read_past(response, limit)) > limit:
        raise TooLargeError(limit)
    shown = [each for each in declared_headers if not _NEVER_SHOWN.fullmatch(each)]
    shown += (*_ALWAYS_SHOWN, *(_SHOWN_FOR_HEAD if method == "HEAD" else ()))
    lines = _header_lines(response, shown)
    has_news = bool(lines) or not body or status == 202
    notes = [_text(hide("\n".join((_status(response), *lines))))] * has_news
    if not body:
        return _answer(notes)
    media_type = response.headers.get("content-type", "")
    form, said = media.form_of(media_type), _as_text(response, body)
    if said is None or form in (Form.BYTES, Form.MULTIPART):
        return _answer([_binary(response, body), *notes])
    if form in (Form.JSON, Form.ANY):
        with contextlib.suppress(ValueError, RecursionError):
            if not too_deep(msgspec.json.decode(said)):
                return json_answer(msgspec.json.format(said.encode(), indent=-1), *notes)
    return _answer([_text(said), *notes])


async def _failure(response: httpx2.Response, hide: Hide) -> ToolAnswer:
    status = response.status_code
    if 300 <= status < 400:
        place = response.headers.get("location", "nowhere")
        said = f"{_status(response)}: it leads to {place}, and was not followed."
        return _answer([_text(hide(said))], is_error=True)
    meaning = statuses.of_http(status, response.headers.get("retry-after"))
    if meaning.kind in RETRIED:
        raise refusal(response)
    body = await read_past(response, _MAX_EXPLANATION)
    explanation = (_as_text(response, body) or body.decode(errors="replace")).strip()
    said = hide(f"{_status(response)}: {explanation}" if explanation else _status(response))
    said += " …" * (len(body) > _MAX_EXPLANATION)
    if meaning.kind is Kind.PERMISSION:
        raise PermissionDeniedError(said)
    return _answer([_text(said)], is_error=True)


def _status(response: httpx2.Response) -> str:
    status = response.status_code
    return f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()


def _header_lines(response: httpx2.Response, names: list[str]) -> list[str]:
    shown = (each for each in dict.fromkeys(names) if not is_well_known(each))
    return [f"{each}: {response.headers[each]}" for each in shown if each in response.headers]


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
    uri = str(response.url.copy_with(userinfo=b"", query=None, fragment=None))
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "blob": data}}


def _text(said: str) -> Block:
    return {"type": "text", "text": said}


def _answer(content: list[Block], is_error: bool = False) -> ToolAnswer:
    return ToolAnswer(msgspec.json.encode({"content": content, "isError": is_error}), is_error)
