"""The source of a REST API's tools: it reads the document, and again when that changes."""

import asyncio
from functools import partial
from pathlib import Path

from toolbus.config import values
from toolbus_workers.config.entry import OpenApiService, ServerEntry
from toolbus_workers.model.source import Outlet
from toolbus_workers.outbound.service import Description, keep_offered
from toolbus_workers.sources.openapi.description import describe
from toolbus_workers.sources.openapi.document.document import Document
from toolbus_workers.sources.openapi.document.parsing import parse
from toolbus_workers.sources.openapi.download import Download
from toolbus_workers.sources.openapi.wire.client import ServiceClient


class OpenApiSource:
    def __init__(self, entry: ServerEntry) -> None:
        assert isinstance(entry.server, OpenApiService)
        self._entry, self._service, self.origin = entry, entry.server, entry.origin
        self._last: Document | None = None
        """The last one that was read from disk or from the entry."""

    async def run(self, outlet: Outlet) -> None:
        client, given = ServiceClient(self._service), self._service.document
        async with client.http:
            if isinstance(given, str):
                look = partial(self._fetch, Download(given, self._service, client), client)
            else:
                look = partial(asyncio.to_thread, self._read, client)
            await keep_offered(self._entry, outlet, look, self._files)

    def _files(self) -> list[Path]:
        given = self._service.document
        own = [given] if isinstance(given, Path) else []
        return [*own, *(self._last.files if self._last else ())]

    def _read(self, client: ServiceClient) -> Description | None:
        if self._last and not self._files():
            return None  # It is all in the entry, so it cannot change.
        given, workspace = self._service.document, self._service.folder.resolve()
        if not isinstance(given, Path):
            self._last = Document("its document", folders=(workspace,))
            return describe(self._entry, self._last, given, client)
        self._last = Document(str(given), folders=(given.resolve().parent, workspace))
        return describe(self._entry, self._last, parse(values.read_file(given), str(given)), client)

    async def _fetch(self, download: Download, client: ServiceClient) -> Description | None:
        if (fetched := await download.text()) is None:
            return None
        document = Document(download.name, url=download.name)
        content = await asyncio.to_thread(parse, fetched, download.name)
        return await asyncio.to_thread(describe, self._entry, document, content, client)
