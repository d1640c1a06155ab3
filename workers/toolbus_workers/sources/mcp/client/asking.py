"""Puts a server's requests to the caller of a call."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from toolbus.config.config_file import ANONYMOUS
from toolbus_workers.config.entry import LocalServer
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.questions import Requests, Responses

LIST_ROOTS = "roots/list"
_MAX_ROOTS = 1000


def folders_of(server: LocalServer) -> list[Path]:
    """Those that end its command line, which is how a program is told where it may work.

    One that does not exist here may be in a container.
    """

    def is_folder(word: str) -> bool:
        return bool(word) and (path(word).is_dir() or (word[0] == "/" and not path(word).exists()))

    def path(word: str) -> Path:
        return (server.cwd or Path()) / os.path.expanduser(word)  # noqa: PTH111

    words = itertools.takewhile(is_folder, reversed(server.command[1:]))
    return [path(word).resolve() for word in words]


async def ask(attempt: RunningAttempt, requests: Requests, folders: Sequence[Path]) -> Responses:
    """Raises UnansweredError.

    A server may take roots in place of its `folders`. That suits the person who started it, but a
    named caller must not reach more than the operator gave, so it can only narrow them.
    """
    responses = await attempt.ask(requests)
    if folders and attempt.call.caller != ANONYMOUS:
        for key, request in requests.items():
            if request["method"] == LIST_ROOTS and "result" in responses.get(key, ()):
                responses[key] = {"result": {"roots": _within(responses[key]["result"], folders)}}
    return responses


async def ask_one(
    attempt: RunningAttempt, request: dict[str, Any], folders: Sequence[Path]
) -> dict[str, Any]:
    """The response, with its `result` or `error`."""
    while not (response := (await ask(attempt, {"1": request}, folders)).get("1")):
        pass  # A newer client may come back without the answer, and is then asked again.
    return response


def _within(result: object, folders: Sequence[Path]) -> list[dict[str, Any]]:
    roots, kept = result.get("roots") if isinstance(result, dict) else None, []
    for root in roots[:_MAX_ROOTS] if isinstance(roots, list) else ():
        match root:
            case {"uri": str(uri)} if uri.startswith("file:///") and "\0" not in unquote(uri):
                # The server gets the path that was checked, and not its own reading of the URI.
                path = Path(os.path.realpath(unquote(uri.removeprefix("file://"))))
                if any(map(path.is_relative_to, folders)):
                    kept.append(root | {"uri": path.as_uri()})
    return kept
