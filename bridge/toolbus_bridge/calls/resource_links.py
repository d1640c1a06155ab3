"""Which server gave a caller a URI that it does not list, so that only that one is asked for it.

The broker keeps this, since the caller's next request may reach any bridge.
"""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import msgspec

from toolbus.broker.bucket import Bucket
from toolbus.model import codec
from toolbus.model.codec import Codec, Record
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.model.fingerprints import fingerprint
from toolbus.model.outcomes import Outcome
from toolbus_bridge.catalog import resource_owners
from toolbus_bridge.catalog.index import library_id
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog

log = logging.getLogger(__name__)

_MAX_LINKS = 256
"""Of one result."""
_PATIENCE = 1.0


class ResourceLink(Record):
    library: str


class _Result(msgspec.Struct):
    """Where a tool, a prompt and a resource have their blocks."""

    content: Any = None
    messages: Any = None
    contents: Any = None


_links: Codec[ResourceLink] = Codec(ResourceLink)
_decode = msgspec.json.Decoder(_Result).decode


class ResourceLinks:
    def __init__(self, clients: Bucket, catalog: LocalCatalog) -> None:
        self._bucket = clients
        self._catalog = catalog

    async def note(self, call: Call, outcome: Outcome, json: bytes) -> None:
        """Remember the links in a mounted server's result, before its caller can follow one."""
        index = self._catalog.index
        served_by = next((each.provider for each in call.links if each.tool == outcome.tool), "")
        library = index.libraries.get(served_by)
        if not library or call.method == "resources/list" or resource_owners.only_source(index):
            return
        uris = [
            uri for uri in dict.fromkeys(_uris(json)) if not resource_owners.listing(index, uri)
        ]
        data = codec.encode(ResourceLink(library_id(library)))
        puts = (self._bucket.put(self._key(call.caller, uri), data) for uri in uris[:_MAX_LINKS])
        try:
            async with asyncio.timeout(_PATIENCE):
                await asyncio.gather(*puts)
        except (BrokerError, TimeoutError):
            # The tool has run, so its caller gets the result all the same.
            log.warning("Could not store which resources %s linked to.", outcome.tool)

    async def find(self, caller: str, uri: str) -> CatalogEntry | None:
        """The library that last linked this caller to `uri`. Raises BrokerError."""
        stored = await self._bucket.get_latest(self._key(caller, uri))
        libraries = self._catalog.index.libraries
        return libraries.get(_links.decode(stored.data).library) if stored else None

    def _key(self, caller: str, uri: str) -> str:
        return f"link.{self._bucket.stream.cipher.blind(fingerprint([caller, uri]))}"


def _uris(json: bytes) -> Iterator[str]:
    with contextlib.suppress(ValueError, RecursionError):
        result = _decode(json)
        for part in (result.content, result.messages, result.contents):
            for block in part if isinstance(part, list) else ():
                match block:
                    case (
                        {"uri": str(uri)}
                        | {"resource": {"uri": str(uri)}}
                        | {"content": {"uri": str(uri)} | {"resource": {"uri": str(uri)}}}
                    ):
                        yield uri
