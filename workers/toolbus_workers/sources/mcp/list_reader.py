"""Reads a server's lists, so that one that fails costs only the part of it that is missing."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from toolbus_workers.sources.mcp import listings
from toolbus_workers.sources.mcp.client.peer import (
    RequestFailedError,
    RpcError,
    UnreachableError,
    UpstreamLostError,
)
from toolbus_workers.sources.mcp.client.upstream import HANDSHAKE_TIMEOUT, Upstream

Lists = dict[str, list[dict[str, Any]]]

_FIRST_PAUSE = 5.0
_LONGEST_PAUSE = 300.0


@dataclass(frozen=True)
class _List:
    method: str
    key: str
    shape: type
    named_by: str = "name"
    pages: int = 1000
    patience: float = 10.0


_TOOLS = _List("tools/list", "tools", listings.ToolShape, patience=HANDSHAKE_TIMEOUT - 20)
_PROMPTS = _List("prompts/list", "prompts", listings.PromptShape)
_TEMPLATES = _List(
    "resources/templates/list", "resourceTemplates", listings.TemplateShape, "uriTemplate"
)
_RESOURCES = _List("resources/list", "resources", listings.ResourceShape, "uri")


class ListReader:
    def __init__(self, is_lazy: bool) -> None:
        resources = _RESOURCES if is_lazy else replace(_RESOURCES, pages=listings.PAGES_FOR_ROUTING)
        self._others = (_PROMPTS, _TEMPLATES, resources)
        self._known: Lists = {}
        self._pause = _FIRST_PAUSE
        self._next_try: asyncio.TimerHandle | None = None

    async def read(self, upstream: Upstream, is_serving: bool, problems: list[str]) -> Lists:
        """Each list's usable items. One that fails keeps those it had, and is asked for again.

        Raises UpstreamLostError if the server is lost, or cannot begin to serve its tools.
        """
        tools, error = await _read(upstream, _TOOLS)
        if isinstance(error, RpcError | RequestFailedError) and not upstream.session.offers(
            "tools"
        ):
            error = None
        if not is_serving:
            if isinstance(error, UpstreamLostError) and not tools:
                raise error
            # An earlier instance may have been a caller's own, with resources that others lack.
            self._known = {"tools": self._known.get("tools", [])}
        others = await asyncio.gather(*(_read(upstream, each) for each in self._others))
        answers = dict(zip((_TOOLS, *self._others), [(tools, error), *others], strict=True))
        for each, (items, error) in answers.items():
            usable = listings.usable(items, each.shape, problems)
            if error:
                both = self._known.get(each.key, []) + usable
                usable = list({item[each.named_by]: item for item in both}.values())
                part = "a later page of " if items else ""
                problems.append(f"{part}its answer to {each.method} failed ({error!s:.300})")
            self._known[each.key] = usable
        self._plan_next_try(upstream, [error for _, error in answers.values() if error])
        return dict(self._known)

    def _plan_next_try(self, upstream: Upstream, failures: list[Exception]) -> None:
        if self._next_try:
            self._next_try.cancel()
        if not failures:
            self._pause = _FIRST_PAUSE
            return
        asked = (each.retry_after or 0 for each in failures if isinstance(each, UpstreamLostError))
        self._next_try = asyncio.get_running_loop().call_later(
            max([self._pause, *asked]), upstream.changes.lists_changed.set
        )
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)


async def _read(upstream: Upstream, which: _List) -> tuple[list[Any], Exception | None]:
    """The items that came, and what kept the others away."""
    items: list[Any] = []
    try:
        # Some servers have tools and do not declare them.
        if which is _TOOLS or upstream.session.offers(which.method.partition("/")[0]):
            async with asyncio.timeout(which.patience):
                await upstream.session.list_all(which.method, which.key, which.pages, into=items)
    except TimeoutError:
        return items, UpstreamLostError(f"it did not answer within {which.patience:g} s")
    except (RpcError, UpstreamLostError, ValueError, RecursionError) as error:
        if isinstance(error, UnreachableError) or upstream.peer.lost.done():
            raise
        return items, error
    return items, None
