"""A mark on each call, by which a question over stdio shows which call it belongs to.

The Python SDK copies a request's W3C trace context into the requests that its handler makes, even
if the server exports no traces. `tracestate` is the part of it that is meant for such marks.
"""

import re
import secrets
from typing import Any

_KEY = "toolbus"
_MAX_MEMBERS = 32
_MARK = re.compile(rf"(?:\A|,)\s*{_KEY}=(\d+)")


def marked(meta: dict[str, Any], number: int) -> dict[str, Any]:
    """A caller's own mark is dropped, since it could name somebody else's call."""
    members = (each.strip() for each in meta.get("tracestate", "").split(","))
    others = [each for each in members if each and not each.startswith(f"{_KEY}=")]
    state = ",".join([f"{_KEY}={number}", *others][:_MAX_MEMBERS])
    # A state counts only beside a parent. An unsampled one would switch off the server's traces.
    parent = meta.get("traceparent") or f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"
    return meta | {"traceparent": parent, "tracestate": state}


def number_in(state: str) -> str:
    """Of the request that has this mark. Empty if there is none."""
    return match[1] if (match := _MARK.search(state)) else ""
