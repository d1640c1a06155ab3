"""The way back from arguments that a hook has changed to those that the caller sent.

It travels in a call's params, so a task and a dead letter have it. A worker keeps it from the tool.
"""

from typing import Any

import msgspec

KEY = "sent"


def difference(sent: dict[str, Any], changed: dict[str, Any]) -> dict[str, Any]:
    """Only what differs, so that large arguments which a hook left alone are not carried twice."""
    encode = msgspec.json.encode  # As values, 1 and true would be equal.
    same = {name for name in sent.keys() & changed if encode(sent[name]) == encode(changed[name])}
    had = {name: value for name, value in sent.items() if name not in same}
    return {"had": had, "lacked": [name for name in changed if name not in sent]}


def restored(params: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call's params, as its caller sent them."""
    arguments: dict[str, Any] = params.get("arguments") or {}
    if not (sent := params.get(KEY)):
        return arguments
    had: dict[str, Any] = sent["had"]
    lacked = set(sent["lacked"])
    return {name: value for name, value in arguments.items() if name not in lacked} | had
