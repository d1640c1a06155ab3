"""Whether an exception that a tool did not expect speaks of its input, or of a sick service."""

import json
import re
import ssl
from collections.abc import Iterator

from toolbus.model.errors import RETRIED
from toolbus.model.outcomes import Failure
from toolbus_workers.model.statuses import Blame
from toolbus_workers.runtime.service_errors import ServiceError, class_names, service_error


class Rejection(Failure):
    """The tool could not use this call's values. That says nothing about its health."""


class Outage(Failure):
    """Something that the tool depends on is broken, for every caller."""


class Unclear(Failure):
    """How an `UnclearError` ends its attempt."""


class LimitedAlone(Failure):
    """How a `RateLimitError` with `only_this_call` ends its attempt."""


class NoToken(Rejection, LimitedAlone):
    """How a `NoTokenError` ends its attempt. It opens no breaker, and slows down no other call."""


class FromInnerCall(Rejection, LimitedAlone):
    """How a `CallError` ends its attempt. The inner tool's breaker and limits have heard of it."""


_OF_VALUES = (ValueError, TypeError, ArithmeticError, IndexError, AssertionError, re.error)
# By name, so that no library is imported: these are DB-API's and the HTTP clients'.
_NAMES_OF_VALUES = {"DataError", "IntegrityError", "ProgrammingError", "InvalidURL"}
_SLIPS = (AttributeError, LookupError, NameError, TypeError)


def passing_fault(error: BaseException) -> ServiceError | None:
    """What a service did to cause it, if another try may fare better."""
    causes = list(_causes(error))
    is_distrusted = any(isinstance(each, ssl.SSLCertVerificationError) for each in causes)
    if is_distrusted and not isinstance(error, ConnectionError):
        return None  # Clients report it as a failure to connect, but it does not pass.
    for each in causes:
        # The outermost decides. Those below it may be earlier tries that the tool got over.
        if found := service_error(each):
            return found if found.meaning.kind in RETRIED else None
        if isinstance(each, _SLIPS) and not each.__cause__:
            break  # It is a bug in the code that handled a fault.
    return None


def described(error: BaseException) -> str:
    """For a model, which must not read the exception's text, but can use a service's status."""
    met = next(filter(None, map(service_error, _causes(error))), None)
    said = f"failed with an unexpected {type(error).__name__}"
    return f"{said} (it {met.reason})" if met else said


def classify(error: BaseException, arguments: object) -> type[Failure]:
    """A plain Failure if it could be either."""
    causes = list(_causes(error))
    if any(map(_is_outage, causes)):
        return Outage
    given = set(_texts(arguments))
    return Rejection if any(_is_rejection(each, given) for each in causes) else Failure


def _is_outage(error: BaseException) -> bool:
    found = service_error(error)
    is_down = found and (found.meaning.blame is Blame.SERVICE or found.meaning.kind in RETRIED)
    return bool(is_down) or isinstance(error, ssl.SSLError)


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
    found = service_error(error)
    is_refused = bool(found and found.meaning.blame is Blame.INPUT)
    is_named = bool(class_names(error) & _NAMES_OF_VALUES)
    return is_refused or is_named or isinstance(error, _OF_VALUES)


def _causes(error: BaseException) -> Iterator[BaseException]:
    found = [error]
    for each in found:
        yield each
        cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
        # urllib3 gives a cause as an argument.
        inner = each.exceptions if isinstance(each, BaseExceptionGroup) else each.args
        found += (
            one for one in (cause, *inner) if isinstance(one, BaseException) and one not in found
        )


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif value is not None:
        yield str(value).casefold()
