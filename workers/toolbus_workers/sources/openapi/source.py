"""The source of a REST API's tools: it reads the document, and again when that changes."""

import asyncio
from functools import partial
from pathlib import Path

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_workers.config.entry import OpenApiService, ServerEntry
from toolbus_workers.model.source import Outlet
from toolbus_workers.model.tool import Tool
from toolbus_workers.outbound.service import Description, UnservableError, keep_offered
from toolbus_workers.sources.openapi.choices import chosen
from toolbus_workers.sources.openapi.document.document import Document, table, text
from toolbus_workers.sources.openapi.document.operations import Operation, operations_of
from toolbus_workers.sources.openapi.document.parsing import parse
from toolbus_workers.sources.openapi.document.servers import require_a_server
from toolbus_workers.sources.openapi.download import Download
from toolbus_workers.sources.openapi.schemas.shapes import Shapes
from toolbus_workers.sources.openapi.tool import Api, OperationTool
from toolbus_workers.sources.openapi.wire.client import ServiceClient
from toolbus_workers.sources.openapi.wire.security import Security


class OpenApiSource:
    def __init__(self, entry: ServerEntry) -> None:
        assert isinstance(entry.server, OpenApiService)
        self._entry, self._service, self.origin = entry, entry.server, entry.origin
        self._document = Document("its document")

    async def run(self, outlet: Outlet) -> None:
        client, given = ServiceClient(self._service), self._service.document
        async with client.http:
            if isinstance(given, str):
                describe = partial(self._fetch, Download(given, self._service, client), client)
            else:
                describe = partial(asyncio.to_thread, self._read, client)
            await keep_offered(self._entry, outlet, describe, self._files)

    def _files(self) -> list[Path]:
        given = self._service.document
        return [*([given] if isinstance(given, Path) else ()), *self._document.files]

    def _read(self, client: ServiceClient) -> Description | None:
        given, workspace = self._service.document, self._service.folder.resolve()
        if isinstance(given, Path):
            self._document = Document(str(given), folders=(given.resolve().parent, workspace))
            return self._described(parse(values.read_file(given), str(given)), client)
        if self._document.root and not self._document.files:
            return None
        self._document = Document("its document", folders=(workspace,))
        return self._described(given, client)

    async def _fetch(self, download: Download, client: ServiceClient) -> Description | None:
        if (fetched := await download.text()) is None:
            return None
        self._document = Document(download.name, download.name)
        return await asyncio.to_thread(
            lambda: self._described(parse(fetched, download.name), client)
        )

    def _described(self, content: object, client: ServiceClient) -> Description:
        document, service, problems = self._document, self._service, list[str]()
        document.take(content)
        every = operations_of(document, problems)
        if not (every or problems):
            raise SetupError(f'{document.name} has no operations under "paths".')
        api = Api(self.origin, service, client, Shapes(document), Security(document, service))
        operations = chosen(self._entry, service.choices, every)
        require_a_server(operations.values(), service.url)
        makers = {name: partial(_tool, api, each) for name, each in operations.items()}
        return Description(text(table(document.root.get("info")).get("title")), makers, problems)


def _tool(api: Api, operation: Operation, name: str) -> Tool:
    try:
        return OperationTool(api, operation, name)
    except UnservableError as error:
        raise UnservableError(f"{error} ({operation.place})") from None
