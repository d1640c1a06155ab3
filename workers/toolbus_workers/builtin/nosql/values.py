"""BSON values as Extended JSON, and back.

pymongo's own conversion loses too much. It writes large integers as numbers that clients round,
and reads an object with $regex or $ref as one value, whatever else the object holds.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from bson import Binary, Code, DatetimeMS, Int64, Regex, json_util
from bson.binary import UUID_SUBTYPE
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.errors import BSONError
from bson.raw_bson import RawBSONDocument

from toolbus import ToolError
from toolbus_workers.builtin.nosql.query import EXAMPLES
from toolbus_workers.builtin.query_limits import MAX_EXACT

# A raw document is decoded only if it is looked at, and its fields always keep their order.
CODEC = CodecOptions(
    RawBSONDocument,
    datetime_conversion=DatetimeConversion.DATETIME_AUTO,
    unicode_decode_error_handler="replace",
)
_TAKE_A_LIST = ("$in", "$nin", "$all")


def to_json(value: object) -> Any:
    match value:
        case None | bool() | str() if not isinstance(value, Code):
            return value
        case int():
            return int(value) if abs(value) <= MAX_EXACT else {"$numberLong": str(int(value))}
        case list():
            return [to_json(each) for each in value]
        case Mapping():
            return {key: to_json(each) for key, each in value.items()}
        case float() if MAX_EXACT < abs(value) < 2**64:
            # A client may write it again as an integer, with other last digits.
            return {"$numberDouble": repr(value)}
        case datetime():
            precision = "milliseconds" if value.microsecond else "seconds"
            return {"$date": f"{value.isoformat(timespec=precision)}Z"}
        case Binary() if value.subtype == UUID_SUBTYPE and len(value) == 16:
            return {"$uuid": str(value.as_uuid())}
    return json_util.default(value)


def from_json(value: object) -> Any:
    match value:
        case dict() if not value.keys().isdisjoint(EXAMPLES):
            return _typed(value)
        case dict():
            return {key: _operand(key, each) for key, each in value.items()}
        case list():
            return [from_json(each) for each in value]
        case int() if not -(2**63) <= value < 2**63:
            return float(value)
    return value


def _operand(operator: str, value: object) -> Any:
    if operator in _TAKE_A_LIST and isinstance(value, list):
        return [_member(each) for each in value]
    return from_json(value)


def _member(value: object) -> Any:
    """In a list MongoDB takes a regular expression as a value, but not as the operator."""
    match value:
        case {"$regex": str(pattern), **rest} if rest.keys() <= {"$options"}:
            return Regex(pattern, str(rest.get("$options", "")))
    return from_json(value)


def _typed(wrapper: dict[str, Any]) -> object:
    key = next(key for key in wrapper if key in EXAMPLES)
    try:
        (given,) = wrapper.values()
        if key == "$date":
            return _date(from_json(given))
        if key.startswith("$number") or key == "$oid":
            given = str(given)  # Models leave out the quotes, and ObjectId(None) is a new id.
        if key == "$numberLong" and not -(2**63) <= Int64(given) < 2**63:
            raise OverflowError
        return json_util.object_hook({key: given})
    except (ArithmeticError, AttributeError, BSONError, LookupError, TypeError, ValueError):
        raise ToolError(
            f'A {key} value is not valid. Write it like {{"{key}": {EXAMPLES[key]}}}.'
        ) from None


def _date(given: Any) -> DatetimeMS:
    if isinstance(given, int | float):
        return DatetimeMS(int(given))
    moment = datetime.fromisoformat(given)
    return DatetimeMS(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
