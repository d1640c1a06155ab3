"""One operation of a REST API as a tool."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import httpx2
from opentelemetry.trace import SpanKind

from toolbus.model.catalog import DEFAULT_VERSION
from toolbus.model.errors import TransientError
from toolbus.model.versions import is_version
from toolbus.telemetry import tracing
from toolbus.text.printable import visible
from toolbus_workers.config.entry import OpenApiService
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import Run, ToolAnswer
from toolbus_workers.outbound.callers import Caller, Callers
from toolbus_workers.outbound.faults import BusyError, UnreachableError, UpstreamLostError, lost
from toolbus_workers.outbound.http import is_same_origin
from toolbus_workers.outbound.remote_tool import RemoteTool
from toolbus_workers.outbound.service import UnservableError
from toolbus_workers.sources.openapi.document.document import table
from toolbus_workers.sources.openapi.document.operations import Operation
from toolbus_workers.sources.openapi.document.servers import base_url
from toolbus_workers.sources.openapi.listing import listing_of, policy_of
from toolbus_workers.sources.openapi.schemas.outlines import Outlines
from toolbus_workers.sources.openapi.schemas.self_contained import SelfContained
from toolbus_workers.sources.openapi.schemas.shapes import Shapes
from toolbus_workers.sources.openapi.wire import media
from toolbus_workers.sources.openapi.wire.client import ServiceClient
from toolbus_workers.sources.openapi.wire.request import Request, RequestTemplate
from toolbus_workers.sources.openapi.wire.responses import answer_to
from toolbus_workers.sources.openapi.wire.security import Security

_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Api:
    """What all tools of one document share."""

    origin: str
    service: OpenApiService
    client: ServiceClient
    shapes: Shapes
    security: Security
    callers: Callers | None = None
    outlines: Outlines = field(default_factory=Outlines)


class OperationTool(RemoteTool):
    takes_null_for_nothing = True
    sees_client = False

    def __init__(self, api: Api, operation: Operation, name: str) -> None:
        """Raises UnservableError."""
        if operation.method == "TRACE":
            raise UnservableError("TRACE would show the credentials to the caller")
        self._api, base = api, base_url(operation, api.service.url)
        callers = api.callers
        if callers and not is_same_origin(base, httpx2.URL(callers.url)):
            raise UnservableError(f"callers' credentials go only to {callers.url}")
        self._template = RequestTemplate(operation, base, api.shapes, api.security.slots)
        self._credentials = api.security.of(operation, base)
        responses = list(operation.success_responses())
        self._accept = _accept([kind for e in responses for kind in table(e.get("content"))])
        self._headers = [key.lower() for each in responses for key in table(each.get("headers"))]
        arguments = SelfContained(self._template.arguments, api.outlines)
        listing = listing_of(operation, name, arguments.schema, api.shapes)
        version = table(operation.document.root.get("info")).get("version")
        version = str(version) if is_version(version) else DEFAULT_VERSION
        super().__init__(version, listing, policy_of(operation.method), api.origin)
        if arguments.flaws:
            self.warnings = [
                f"{api.origin}: the service alone checks some arguments of {name} "
                f"({operation.place}): {visible('; '.join(arguments.flaws)):.600}."
            ]

    def bind(self, params: dict[str, Any]) -> Run:
        request = self._template.filled(params["arguments"])
        if callers := self._api.callers:
            return partial(self._call_as_caller, request, callers)
        return lambda attempt: self.answer_to(self._call(request, attempt), attempt)

    async def _call_as_caller(
        self, request: Request, callers: Callers, attempt: RunningAttempt
    ) -> ToolAnswer:
        return await self.answer_to(
            self._call(request, attempt, await callers.of(attempt)), attempt
        )

    async def _call(
        self, request: Request, attempt: RunningAttempt, caller: Caller | None = None
    ) -> ToolAnswer:
        method, path, url = request.method, self._template.path, request.url
        attributes = {"http.request.method": method, "url.template": path}
        address = {"server.address": url.host, "server.port": url.port or _PORTS[url.scheme]}
        with tracing.span(f"{method} {path}", attributes | address, SpanKind.CLIENT) as span:
            request.headers |= {"accept": self._accept, **self._template.idempotency_key(attempt)}
            request.headers |= tracing.without_baggage(attempt.call.trace)
            sending = self._api.client.send(request, self._credentials, caller)
            try:
                async with sending as (response, secrets):
                    tracing.note(span, {"http.response.status_code": response.status_code})
                    if response.is_error:
                        tracing.mark_failed(span, str(response.status_code))
                    limit = self._api.service.max_response
                    return await answer_to(response, limit, self._headers, secrets)
            except UnreachableError as error:
                said = f"its server could not be reached: {error}"
                raise TransientError(said, changed_nothing=True) from None
            except UpstreamLostError as error:
                if caller and isinstance(error, BusyError):
                    error.only_this_call = response.status_code == 429
                raise await lost(error, attempt) from None


def _accept(offered: list[str]) -> str:
    """JSON where there is a choice."""
    legal = [each for each in dict.fromkeys(offered) if each.isascii() and each.isprintable()]
    json = [each for each in legal if media.form_of(each) is media.Form.JSON]
    return ", ".join(json or legal).strip() or "*/*"
