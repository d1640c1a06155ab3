"""What both HTTP transports share: requests to one origin, and reading their responses."""

import contextlib
import socket
from collections.abc import AsyncIterator, Mapping
from typing import Any

import httpx2
import msgspec
from mcp.client.oauth import ClientCredentialsAuth, OAuthError

from toolbus import __version__
from toolbus.concurrency.background import Background
from toolbus.model.bounds import MAX_PAYLOAD
from toolbus.model.errors import RateLimitError
from toolbus.stores.limiter import MAX_PAUSE
from toolbus_workers.config.entry import OAuth, RemoteServer
from toolbus_workers.sources.mcp.client.peer import (
    BusyError,
    Peer,
    RequestFailedError,
    UpstreamLostError,
)

Outgoing = dict[str, Any]
EVENTS = {"accept": "text/event-stream"}
_POST = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
_MAX_MESSAGE = 4 * MAX_PAYLOAD
_NOT_RUN = {400, 401, 403, 404, 405, 406, 407, 413, 414, 415, 421, 429, 431}
_MAX_REDIRECTS = 5


class UnreachableError(UpstreamLostError):
    """No request can be made now, and this one was not."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, was_sent=False)


class TooLargeError(UpstreamLostError):
    def __init__(self) -> None:
        super().__init__(f"it sent a message of over {_MAX_MESSAGE >> 20} MiB")


class HttpClient:
    """Requests to one origin. Every failure is an UpstreamLostError that quotes no secret."""

    def __init__(self, remote: RemoteServer, client: httpx2.AsyncClient | None = None) -> None:
        try:
            self.url = httpx2.URL(remote.url)
        except httpx2.InvalidURL:
            raise UnreachableError("its url is not valid") from None
        self.tasks = Background()
        self._extensions = {"mcp.server_url": remote.url}  # The SDK's OAuth checks this.
        self._client = client or httpx2.AsyncClient(
            headers={"user-agent": f"toolbus/{__version__}"},
            auth=_authenticator(remote.url, remote.oauth) if remote.oauth else None,
            # Only the tool's policy limits a call.
            timeout=httpx2.Timeout(None, connect=10),
            # A request on a connection that the server is just closing has an unknown outcome, so
            # idle ones are dropped sooner than any common server drops them.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
        )
        self._client.headers.update(remote.headers)

    def is_same_origin(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self.url.scheme, self.url.host, self.url.port)

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        headers: Mapping[str, str],
        message: Outgoing | None = None,
        url: httpx2.URL | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        request = self._client.build_request(
            method,
            url or self.url,
            headers={**_POST, **headers} if message else headers,
            content=msgspec.json.encode(message) if message else None,
            extensions=self._extensions,
        )
        try:
            async with contextlib.aclosing(await self._follow(request)) as response:
                yield response
        except OAuthError as error:
            raise UnreachableError(_explain(error)) from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            place, cause = self.url.netloc.decode(), str(error) or "timed out"
            raise UnreachableError(f"cannot connect to {place} ({cause})") from None
        except (httpx2.HTTPError, OSError) as error:
            raise UpstreamLostError(f"the connection broke ({type(error).__name__})") from None

    async def _follow(self, request: httpx2.Request) -> httpx2.Response:
        for _ in range(_MAX_REDIRECTS):
            response = await self._client.send(request, stream=True)
            if not (onward := response.next_request):
                return response
            await response.aclose()
            # Headers and body are meant for this origin alone.
            if onward.method != request.method or not self.is_same_origin(onward.url):
                place = f"{onward.url.scheme}://{onward.url.netloc.decode()}"
                reason = f"it redirects to {place} (HTTP {response.status_code}); correct its url"
                raise UpstreamLostError(reason, was_sent=response.status_code == 303)
            request = onward
        raise UnreachableError("it redirects in a loop")

    async def close(self) -> None:
        await self.tasks.cancel()
        await self._client.aclose()


def _authenticator(server_url: str, oauth: OAuth) -> httpx2.Auth:
    """Access tokens by the client credentials grant. The SDK fetches, caches and renews them."""
    try:
        return ClientCredentialsAuth(
            server_url,
            issuer=oauth.issuer,
            client_id=oauth.client_id,
            client_secret=oauth.client_secret,
            scopes=oauth.scopes.split() if isinstance(oauth.scopes, str) else oauth.scopes,
            resource=oauth.resource,
            allow_insecure_http=oauth.allow_insecure_http,
        )
    except (OAuthError, ValueError):
        # The SDK's message can quote the URL.
        raise UpstreamLostError("its url or oauth settings are not valid for OAuth") from None


def _explain(error: OAuthError) -> str:
    if error.reason == "insecure_server_url":
        return "OAuth needs HTTPS; on a network that you trust, set oauth.allowInsecureHttp"
    return f"OAuth failed: {str(error).rstrip('.')}"


def has_events(response: httpx2.Response) -> bool:
    kind: str = response.headers.get("content-type", "")
    return response.is_success and kind.lower().startswith("text/event-stream")


async def read_events(response: httpx2.Response) -> AsyncIterator[httpx2.ServerSentEvent]:
    _keep_alive(response)
    try:
        async for event in httpx2.EventSource(response, max_event_size=_MAX_MESSAGE):
            yield event
    except httpx2.SSEError:
        raise TooLargeError from None


def _keep_alive(response: httpx2.Response) -> None:
    """A stream may be silent for good, so only TCP can tell that its other end has vanished."""
    with contextlib.suppress(OSError, AttributeError, KeyError):
        connection = response.extensions["network_stream"].get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)


async def read_body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > _MAX_MESSAGE:
            raise TooLargeError
    return bytes(body)


def refusal(response: httpx2.Response) -> UpstreamLostError:
    status = response.status_code
    reason, was_sent = f"it answered HTTP {status}", status not in _NOT_RUN
    asked = RateLimitError(retry_after=response.headers.get("retry-after")).retry_after
    if status in (429, 503) and asked is not None:
        reason += f", and asks for a pause of {asked:.0f} s"
        return BusyError(reason, was_sent, min(asked, MAX_PAUSE))
    if status == 429:
        return BusyError(reason, was_sent)
    hint = "; check its headers or oauth" if status in (401, 403) else ""
    # A firewall answers 403 to text that looks like an attack, and a handler 500 to a bad value.
    error = RequestFailedError if status in (403, 500) else UpstreamLostError
    return error(reason + hint, was_sent)


def answer_with_error(peer: Peer, request_id: int, code: int, words: str) -> None:
    error = {"code": code, "message": words}
    answer = {"jsonrpc": "2.0", "id": request_id, "error": error}
    peer.receive(msgspec.json.encode(answer), request_id)
