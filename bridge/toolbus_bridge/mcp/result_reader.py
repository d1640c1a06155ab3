"""The tool with which a caller reads the rest of a result that was cut. The bridge serves it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toolbus.model.errors import BrokerError, Kind
from toolbus.model.names import RESULT_READER
from toolbus.model.tools.schemas import Schema
from toolbus.stores.payloads import PayloadGoneError
from toolbus_bridge.calls.fitting.reader import LONGEST_FIND, Reader
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.mcp.revisions import own_result
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.conversion import converted
from toolbus_bridge.model.events import Events, ResultRead
from toolbus_bridge.model.request import Request
from toolbus_bridge.model.results import CALL_META

LISTING: dict[str, Any] = {
    "name": RESULT_READER,
    "description": (
        "Read on in a tool's result that was cut for its size, or search all of it. "
        "The notice at the end of such a result gives the handle and the offset. "
        "In a long result, search first, and read only around what you find."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "handle": {"type": "string", "description": "As the notice gives it."},
            "offset": {
                "type": "integer",
                "minimum": 0,
                "default": 0,
                "description": "The character from which to read or search.",
            },
            "length": {
                "type": "integer",
                "minimum": 0,
                "description": "The most characters to read. By default, as many as fit.",
            },
            "find": {
                "type": "string",
                "maxLength": LONGEST_FIND,
                "description": "Plain text to search for, in any case. Not a regular expression.",
            },
        },
        "required": ["handle"],
        "additionalProperties": False,
    },
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
}
_EXAMPLE = '{"handle": "HANDLE", "offset": 0} or {"handle": "HANDLE", "find": "TEXT"}'
_GONE = (
    "There is no result with this handle, or it is no longer kept. Check the handle against "
    "the notice. Call the tool again only if that does no harm."
)


@dataclass
class ResultReader:
    _catalog: LocalCatalog
    _reader: Reader
    _events: Events

    def listings_for(self, who: Caller) -> dict[str, dict[str, Any]]:
        """It is listed only to a caller whose results can be cut."""
        limited = (tool.link for tool in self._catalog.index.with_max_result)
        return {RESULT_READER: LISTING} if who.max_result or any(map(who.may_use, limited)) else {}

    async def serve(self, request: Request) -> dict[str, Any]:
        given = self._understood(request.arguments)
        if problems := self._schema.problems(given):
            said = f"{RESULT_READER} got invalid arguments ({problems[:300]}); send {_EXAMPLE}."
            return self._error(request, Kind.VALIDATION, said)
        handle, offset = given["handle"].strip().lower(), int(given.get("offset", 0))
        try:
            opened = await self._reader.open(request.client.who, handle)
            if "find" in given:
                reading = await opened.search(given["find"], offset)
            else:
                reading = await opened.page(offset, int(given.get("length", 0)))
        except PayloadGoneError:
            return self._error(request, Kind.NOT_FOUND, _GONE)
        except BrokerError:
            return self._error(request, Kind.UNAVAILABLE, "The broker is away; ask again shortly.")
        self._events.tell(ResultRead(request.client.caller, "success"))
        facts = {"handle": handle, "length": reading.length}
        facts |= {} if reading.offset is None else {"offset": reading.offset}
        return _result(request, [reading.text, f"[toolbus] {reading.notice}"], {"cut": facts})

    def _understood(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Models send null or "" for what they leave out, and mix up numbers and their text."""
        given = {key: value for key, value in arguments.items() if value not in (None, "")}
        for key in ("handle", "find"):
            given |= {key: str(given[key])} if type(given.get(key)) in (int, float) else {}
        return given if self._schema.fits(given) else converted(given, self._schema) or given

    def _error(self, request: Request, kind: Kind, said: str) -> dict[str, Any]:
        self._events.tell(ResultRead(request.client.caller, kind.value))
        return _result(request, [said], {"error": {"kind": kind.value}})

    @cached_property
    def _schema(self) -> Schema:
        return Schema(LISTING["inputSchema"])


def _result(request: Request, texts: list[str], ours: dict[str, Any]) -> dict[str, Any]:
    content = [{"type": "text", "text": each} for each in texts if each]
    result = own_result(request.client, {"content": content, "isError": "error" in ours})
    return result | {"_meta": {**result.get("_meta", {}), CALL_META: ours}}
