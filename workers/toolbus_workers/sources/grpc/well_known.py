"""The JSON forms of protobuf's scalars, and of the messages that have a form of their own."""

from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field

ANY = "google.protobuf.Any"
BASE64 = r"^[A-Za-z0-9+/_-]*={0,2}$"

_DURATION = r"^-?[0-9]{1,12}(\.[0-9]{1,9})?s$"
_TIMESTAMP = (
    r"^[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
    r"T([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2})$"
)

_INT32 = {"type": "integer", "minimum": -(2**31), "maximum": 2**31 - 1}
_UINT32 = {"type": "integer", "minimum": 0, "maximum": 2**32 - 1}
_INT64: dict[str, Any] = {
    "type": ["string", "integer"],
    "pattern": "^-?[0-9]{1,19}$",
    "description": "A 64-bit integer, as a decimal string.",
}
_UINT64 = _INT64 | {"pattern": "^[0-9]{1,20}$", "minimum": 0}
_FLOAT = {"type": ["number", "string"], "pattern": "^(NaN|-?Infinity)$"}
SCALARS: dict[int, dict[str, Any]] = {
    **dict.fromkeys((Field.TYPE_INT32, Field.TYPE_SINT32, Field.TYPE_SFIXED32), _INT32),
    **dict.fromkeys((Field.TYPE_UINT32, Field.TYPE_FIXED32), _UINT32),
    **dict.fromkeys((Field.TYPE_INT64, Field.TYPE_SINT64, Field.TYPE_SFIXED64), _INT64),
    **dict.fromkeys((Field.TYPE_UINT64, Field.TYPE_FIXED64), _UINT64),
    **dict.fromkeys((Field.TYPE_FLOAT, Field.TYPE_DOUBLE), _FLOAT),
    Field.TYPE_BOOL: {"type": "boolean"},
    Field.TYPE_STRING: {"type": "string"},
    Field.TYPE_BYTES: {"type": "string", "pattern": BASE64, "description": "Bytes, in base64."},
}
_FORMS: dict[str, dict[str, Any]] = {
    "Any": {
        "type": "object",
        "properties": {"@type": {"type": "string"}},
        "description": 'The fields of any message, and "@type": "type.googleapis.com/<its name>".',
    },
    "Duration": {
        "type": "string",
        "pattern": _DURATION,
        "description": 'Seconds, such as "1.500s".',
    },
    "FieldMask": {"type": "string", "description": 'Paths of fields, such as "name,owner.userId".'},
    "Timestamp": {
        "type": "string",
        "pattern": _TIMESTAMP,
        "description": 'RFC 3339, such as "2030-01-31T09:00:00Z".',
    },
    "Struct": {"type": "object"},
    "ListValue": {"type": "array", "items": {}},
    "Value": {"description": "Any JSON value."},
}
_WRAPPED = ("Bool", "Bytes", "Double", "Float", "Int32", "Int64", "String", "UInt32", "UInt64")
_WRAPPERS = {f"google.protobuf.{each}Value" for each in _WRAPPED}


def own_form(message: Descriptor) -> dict[str, Any] | None:
    """The schema of a message whose JSON is not an object of its fields."""
    if message.full_name in _WRAPPERS:
        return SCALARS[message.fields_by_name["value"].type]
    return _FORMS.get(message.name) if message.full_name.startswith("google.protobuf.") else None


def needs_an_object(message: Descriptor) -> bool:
    """Arguments and results are objects, so the JSON of such a message goes under `value`."""
    form = own_form(message)
    return form is not None and form.get("type") != "object"


def map_value(field: Field) -> Field | None:
    """What a map holds, if the field is one."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None
