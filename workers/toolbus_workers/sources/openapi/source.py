"""The source of a REST API's tools: it reads the document, and again when that changes."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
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
from toolbus_workers.sources.openapi.sign_ins import ServedCallers
from toolbus_workers.sources.openapi.wire.client import ServiceClient

_Describe = Callable[[Document, object], Description]


class OpenApiSource:
    def __init__(self, entry: ServerEntry) -> None:
        assert isinstance(entry.server, OpenApiService)
        self._entry, self._service, self.origin = entry, entry.server, entry.origin
        self._last: Document | None = None
        """The last one that was read from disk or from the entry."""

    async def run(self, outlet: Outlet) -> None:
        client, given = ServiceClient(self._service), self._service.document
        async with aclosing(client), ServedCallers(self._entry, outlet.keyring) as sign_ins:
            made = partial(describe, self._entry, client=client, sign_ins=sign_ins)
            if isinstance(given, str):
                is_personal = self._entry.personal is not None
                read = partial(_fetch, Download(given, self._service, client, is_personal), made)
            else:
                read = partial(asyncio.to_thread, self._read, made)

            async def look() -> Description | None:
                description = await read()
                await sign_ins.serve_latest()
                return description

            await keep_offered(self._entry, outlet, look, self._files)

    def _files(self) -> list[Path]:
        given = self._service.document
        own = [given] if isinstance(given, Path) else []
        return [*own, *(self._last.files if self._last else ())]

    def _read(self, made: _Describe) -> Description | None:
        if self._last and not self._files():
            return None  # It is all in the entry, so it cannot change.
        given, workspace = self._service.document, self._service.folder.resolve()
        if not isinstance(given, Path):
            self._last = Document("its document", folders=(workspace,))
            return made(self._last, given)
        self._last = Document(str(given), folders=(given.resolve().parent, workspace))
        return made(self._last, parse(values.read_file(given), str(given)))


async def _fetch(download: Download, made: _Describe) -> Description | None:
    if (fetched := await download.text()) is None:
        return None
    content = await asyncio.to_thread(parse, fetched, download.name)
    return await asyncio.to_thread(made, Document(download.name, url=download.name), content)
