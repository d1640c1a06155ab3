"""Whether an exception that a tool did not expect speaks of its input, or of a sick service."""

import json
import re
import socket
import ssl
from collections.abc import Iterator

from toolbus.model.envelopes import Failure


class Rejection(Failure):
    """The tool could not use this call's values. That says nothing about its health."""


class Outage(Failure):
    """Something that the tool depends on is broken, for every caller."""


class Unclear(Failure):
    """How an `UnclearError` ends its attempt."""


_OF_VALUES = (ValueError, TypeError, ArithmeticError, IndexError, AssertionError, re.error)
_OF_NETWORKS = (ConnectionError, TimeoutError, socket.gaierror, ssl.SSLError)
# By name, so that no library is imported: these are DB-API's, httpx's, requests' and aiohttp's.
_NAMES_OF_VALUES = {"DataError", "IntegrityError", "ProgrammingError", "InvalidURL"}
_NAMES_OF_NETWORKS = {
    "NetworkError",
    "TimeoutException",
    "ConnectionError",
    "Timeout",
    "ClientConnectionError",
}
_STATUSES_OF_SERVICES = (401, 402, 407, 408, 429)


def classify(error: BaseException, arguments: object) -> type[Failure]:
    """A plain Failure if it could be either."""
    causes = list(_causes(error))
    if any(map(_is_outage, causes)):
        return Outage
    given = set(_texts(arguments))
    return Rejection if any(_is_rejection(each, given) for each in causes) else Failure


def _is_outage(error: BaseException) -> bool:
    status = _status(error)
    is_down = status >= 500 or status in _STATUSES_OF_SERVICES
    return is_down or isinstance(error, _OF_NETWORKS) or _is_named(error, _NAMES_OF_NETWORKS)


def _is_rejection(error: BaseException, given: set[str]) -> bool:
    # These can come from a service's answer or a missing disk too, so the value must be the call's.
    if isinstance(error, json.JSONDecodeError):
        return error.doc.casefold() in given
    if isinstance(error, KeyError):
        # Some put the key at the end of a sentence, as `zoneinfo` does.
        said = [str(key).casefold() for key in error.args]
        return any(each in given or each.rpartition(" ")[2] in given for each in said)
    if isinstance(
        error, FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError
    ):
        return any(each and each in str(error.filename).casefold() for each in given)
    is_refused = 400 <= _status(error) < 500 and _status(error) != 403
    return is_refused or isinstance(error, _OF_VALUES) or _is_named(error, _NAMES_OF_VALUES)


def _is_named(error: BaseException, names: set[str]) -> bool:
    return any(each.__name__ in names for each in type(error).__mro__)


def _status(error: BaseException) -> int:
    """The HTTP status that it carries, or 0. Clients differ in where they put it."""
    holders = (error, getattr(error, "__dict__", {}).get("response"))
    found = (getattr(each, name, None) for each in holders for name in ("status_code", "status"))
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), 0)


def _causes(error: BaseException) -> Iterator[BaseException]:
    found = [error]
    for each in found:
        yield each
        cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        found += (one for one in (cause, *members) if one is not None and one not in found)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif value is not None:
        yield str(value).casefold()
