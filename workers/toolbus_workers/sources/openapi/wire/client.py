"""Sends a request with its credentials, which never leave the origin that they are meant for."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from toolbus_workers.config.entry import OpenApiService
from toolbus_workers.outbound import http
from toolbus_workers.outbound.callers import Caller, for_nobody, refusal_of
from toolbus_workers.outbound.client_stack import ClientStack
from toolbus_workers.outbound.tokens import Tokens
from toolbus_workers.sources.openapi.wire import media
from toolbus_workers.sources.openapi.wire.request import Request, cookie_header
from toolbus_workers.sources.openapi.wire.secrets import Secrets
from toolbus_workers.sources.openapi.wire.security import Credentials
from toolbus_workers.sources.openapi.wire.styles import escaped


class ServiceClient:
    def __init__(self, service: OpenApiService) -> None:
        """Raises SetupError."""
        self._service = service
        # All clients share one context, since each would otherwise load the authorities anew.
        self._tls = httpx2.create_ssl_context(http.tls_context(service.tls))
        self.http = self._new_client()
        """For tokens, and for a document that is fetched without credentials."""
        self._clients = ClientStack(self._new_client)
        self._usual_headers = dict(self.http.headers)
        self._headers = {name.lower(): value for name, value in service.headers.items()}
        self._shared_headers = for_nobody(self._headers)
        self._tokens: dict[str, Tokens] = {}

    @contextlib.asynccontextmanager
    async def send(
        self, request: Request, credentials: Credentials, caller: Caller | None = None
    ) -> AsyncIterator[tuple[httpx2.Response, Secrets]]:
        """Gives the last response, with its body unread. Raises UpstreamLostError or LackError."""
        tokens, may_renew = self._tokens_for(credentials), True
        credentials = credentials.of(caller) if caller else credentials
        with http.faults_of(request.url):
            for hops in range(http.MAX_REDIRECTS + 1):
                token = await tokens.get(str(request.url)) if tokens else ""
                headers = caller.headers(self._headers) if caller else self._shared_headers
                signed = self._signed(request, headers, credentials, token)
                async with self._clients.send(signed) as response:
                    is_last = hops == http.MAX_REDIRECTS
                    if tokens and response.status_code == 401 and may_renew and not is_last:
                        tokens.forget(token)
                        may_renew = False
                    elif (
                        caller and (refusal := refusal_of(response, caller.granted)) and not is_last
                    ):
                        # Not as part of its attempt, which the request of a write can outlive.
                        await caller.renew(refusal)
                    elif (onward := _onward(request, response)) and not is_last:
                        request = replace(request, url=onward)
                    else:
                        yield response, Secrets(self._service, credentials, token, caller)
                        return

    async def aclose(self) -> None:
        await self._clients.aclose()
        await self.http.aclose()

    def _new_client(self) -> httpx2.AsyncClient:
        client = http.new_client(verify=self._tls)
        # A cookie from the answer to one caller must not go with the request of the next.
        client.cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))
        return client

    def _tokens_for(self, credentials: Credentials) -> Tokens | None:
        if (url := credentials.token_url) is None or not (oauth := self._service.oauth):
            return None
        return self._tokens.setdefault(url, Tokens(oauth, self.http, url))

    def _signed(
        self, request: Request, given: dict[str, str], credentials: Credentials, token: str
    ) -> httpx2.Request:
        url, cookies = request.url, [given.get("cookie"), cookie_header(request.cookies)]
        headers = self._usual_headers | request.headers | given
        own_type = request.headers.get("content-type", "")
        if media.form_of(own_type) in (media.Form.URLENCODED, media.Form.MULTIPART):
            headers["content-type"] = own_type  # The entry's is meant for the other operations.
        for (where, name), secret in credentials.values.items():
            if where == "query":
                url = _with_field(url, escaped(name), escaped(secret))
            elif where == "cookie":
                cookies.append(f"{name}={secret}")
            else:
                headers[name] = secret
        if token:
            headers["authorization"] = f"Bearer {token}"
        if any(cookies):
            headers["cookie"] = "; ".join(filter(None, cookies))
        raw = {name.encode(): value.encode() for name, value in headers.items()}
        return httpx2.Request(request.method, url, headers=raw, content=request.content)


def _with_field(url: httpx2.URL, name: str, value: str) -> httpx2.URL:
    """The other fields stay as they are spelled. After a redirect, this one may be there."""
    others = (e for e in url.query.decode().split("&") if e.partition("=")[0] not in ("", name))
    return url.copy_with(query="&".join((*others, f"{name}={value}")).encode())


def _onward(request: Request, response: httpx2.Response) -> httpx2.URL | None:
    """Where the same request is to be sent again, if that is within its origin."""
    is_read = request.method in ("GET", "HEAD")
    if not (onward := response.next_request) or not (is_read or response.status_code in (307, 308)):
        return None
    return onward.url if http.is_same_origin(onward.url, request.url) else None
