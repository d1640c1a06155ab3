"""What the exception of an HTTP or gRPC client says about the service behind a tool.

Exceptions are known by their classes' names and their attributes, so that no library is imported.
"""

import contextlib
import errno
import re
import socket
from dataclasses import dataclass
from typing import Any

from toolbus.model.errors import Kind
from toolbus_workers.model import statuses
from toolbus_workers.model.statuses import Blame, Meaning


@dataclass(frozen=True)
class ServiceError:
    meaning: Meaning
    reason: str
    """In our own words, after the tool's name. The exception's text can quote a URL or a key."""


_TIMED_OUT = ServiceError(Meaning(Kind.TIMEOUT, Blame.SERVICE), "timed out waiting for a service")
_CUT_OFF = ServiceError(Meaning(Kind.TRANSIENT, Blame.SERVICE), "lost a connection")
_UNREACHABLE = ServiceError(_CUT_OFF.meaning, "could not connect to a service")
# The first name that an exception's class has, or inherits, decides.
_BY_NAME = {
    "NewConnectionError": _UNREACHABLE,  # urllib3 derives it from its timeout.
    "TimeoutError": _TIMED_OUT,  # Python's and urllib3's
    "TimeoutException": _TIMED_OUT,  # httpx
    "Timeout": _TIMED_OUT,  # requests
    "ConnectionRefusedError": _UNREACHABLE,
    "ConnectError": _UNREACHABLE,  # httpx
    "ClientConnectorError": _UNREACHABLE,  # aiohttp
    "ProxyError": _UNREACHABLE,  # httpx, requests and urllib3
    "ConnectionError": _CUT_OFF,  # Python's and requests'
    "NetworkError": _CUT_OFF,  # httpx
    "RemoteProtocolError": _CUT_OFF,  # httpx
    "IncompleteRead": _CUT_OFF,  # http.client, and so urllib, urllib3 and requests
    "ChunkedEncodingError": _CUT_OFF,  # requests
    "ClientConnectionError": _CUT_OFF,  # aiohttp
    "ClientPayloadError": _CUT_OFF,  # aiohttp
}
_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)


def class_names(error: BaseException) -> set[str]:
    return {each.__name__ for each in type(error).__mro__}


def service_error(error: BaseException) -> ServiceError | None:
    """Of this exception alone, without its causes."""
    names = class_names(error)
    # Anybody's exception may have attributes of these names, with other types or that raise.
    with contextlib.suppress(Exception):
        if answered := _grpc_status(error) if "RpcError" in names else _http_status(error):
            return answered
    if isinstance(error, socket.gaierror) or getattr(error, "errno", None) in _NO_ROUTE:
        return _UNREACHABLE
    return next((found for name, found in _BY_NAME.items() if name in names), None)


def _grpc_status(error: Any) -> ServiceError:
    code = error.code().name
    return ServiceError(statuses.of_grpc(code, error.details() or ""), f"got gRPC status {code}")


def _http_status(error: BaseException) -> ServiceError | None:
    # Clients differ in where they put the status and the headers.
    holders = (error, vars(error).get("response"))
    found = [getattr(each, name, None) for each in holders for name in ("status_code", "status")]
    # When urllib3's own retries are used up, only its sentence has the status.
    if type(error).__name__ == "ResponseError":
        found += map(int, re.findall(r"^too many (\d+) error responses", str(error)))
    if not (status := next((n for n in found if isinstance(n, int) and 400 <= n < 600), None)):
        return None
    headers = (pair for each in holders for pair in (getattr(each, "headers", None) or {}).items())
    retry_after = next((str(value) for name, value in headers if name.lower() == "retry-after"), "")
    return ServiceError(
        statuses.of_http(status, retry_after), f"got HTTP {status:d} from a service"
    )
