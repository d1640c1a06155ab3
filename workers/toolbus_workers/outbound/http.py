"""The HTTP client of mounts and services, and what its failures and statuses mean."""

import contextlib
import ssl
from collections.abc import Iterator

import httpx2

from toolbus import __version__
from toolbus.model.errors import Kind, SetupError
from toolbus_workers.config.entry import Tls
from toolbus_workers.model import statuses
from toolbus_workers.outbound.faults import (
    BusyError,
    DownError,
    RequestFailedError,
    UnreachableError,
    UpstreamLostError,
)

MAX_REDIRECTS = 5
# A request on a connection that the server is just closing has an unknown outcome, so idle ones
# are dropped after fewer seconds than any common server allows them.
KEEP_ALIVE = 1.0


def new_client(
    auth: httpx2.Auth | None = None, verify: ssl.SSLContext | bool = True
) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        headers={"user-agent": f"toolbus/{__version__}"},
        auth=auth,
        verify=verify,
        # Only the tool's policy limits a call.
        timeout=httpx2.Timeout(None, connect=10),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE),
    )


def tls_context(tls: Tls) -> ssl.SSLContext | bool:
    """Raises SetupError for a file that cannot be used."""
    if tls == Tls():
        return True
    file = tls.ca
    try:
        context = ssl.create_default_context(cafile=tls.ca)
        if file := tls.cert:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(file, tls.key, password="")
    except OSError as error:
        with_key = f" with the key {tls.key}" if tls.key and file == tls.cert else ""
        raise SetupError(f"cannot use {file}{with_key} for TLS ({error.strerror}).") from None
    return context


def is_same_origin(one: httpx2.URL, other: httpx2.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


@contextlib.contextmanager
def faults_of(url: httpx2.URL) -> Iterator[None]:
    """Makes every failure of a request an UpstreamLostError that quotes no secret."""
    try:
        yield
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        place, cause = url.netloc.decode(), str(error) or "timed out"
        raise UnreachableError(f"cannot connect to {place} ({cause})") from None
    except (httpx2.HTTPError, OSError) as error:
        broken = UpstreamLostError(f"the connection broke ({type(error).__name__})")
        # The other errors can quote a header of the request.
        if isinstance(error, httpx2.NetworkError | httpx2.RemoteProtocolError | OSError):
            broken.detail = str(error)
        raise broken from None


async def read_past(response: httpx2.Response, limit: int) -> bytes:
    """The body, unless it is longer than `limit`. Then only one byte more than that is given."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            del body[limit + 1 :]
            break
    return bytes(body)


def refusal(response: httpx2.Response) -> UpstreamLostError:
    status = response.status_code
    meaning = statuses.of_http(status, response.headers.get("retry-after"))
    reason, was_sent = f"it answered HTTP {status}", not meaning.did_not_run
    if meaning.kind is Kind.RATE_LIMIT:
        if meaning.retry_after is not None:
            reason += f", and asks for a pause of {meaning.retry_after:.0f} s"
        return BusyError(reason, was_sent, meaning.retry_after)
    hint = "; check its headers or oauth" if status in (401, 403) else ""
    # The transports find out by themselves when a 401 is for every request.
    is_down = meaning.blame is statuses.Blame.SERVICE and status != 401
    error = DownError if is_down else RequestFailedError
    return error(reason + hint, was_sent)
