"""A call's arguments as the bytes of a request."""

import re
from typing import Any, cast

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import EncodeError
from google.protobuf.message_factory import GetMessageClass

from toolbus.telemetry.masking import hidden
from toolbus_workers.model.tool import InvalidArgumentsError
from toolbus_workers.sources.grpc.descriptors import Descriptors
from toolbus_workers.sources.grpc.well_known import BASE64, map_value, needs_an_object, own_form

_INTEGERS = {Field.CPPTYPE_INT32, Field.CPPTYPE_UINT32, Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64}
_EXACT_BELOW = 2**53


class UnknownTypeError(InvalidArgumentsError):
    """An `Any` names a type that the server may yet describe."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the type {name:.200} is unknown")
        self.name = name


def encode(arguments: dict[str, Any], kind: Descriptor, descriptors: Descriptors) -> bytes:
    """Raises InvalidArgumentsError."""
    message, json = GetMessageClass(kind)(), cast(Any, arguments)
    if needs_an_object(kind):
        if unknown := arguments.keys() - {"value"}:
            raise InvalidArgumentsError(f"{min(unknown):.100} is no field: there is only value")
        json = arguments.get("value")
        if not arguments or (json is None and kind.name != "Value"):
            return b""
    checker = _Checker(descriptors)
    checker.message(json, kind, "")
    try:
        json_format.ParseDict(json, message, False, cast(DescriptorPool, checker))
        return message.SerializeToString()
    except (json_format.ParseError, EncodeError, ValueError, TypeError, KeyError) as error:
        # protobuf quotes the value that it refuses.
        raise InvalidArgumentsError(hidden(str(error))[:600].rstrip(".")) from None


class _Checker:
    """Refuses what protobuf's parser would drop or alter without a word, or explain badly.

    It also stands in for a pool, of which the parser asks only one method.
    """

    def __init__(self, descriptors: Descriptors) -> None:
        self._descriptors = descriptors

    def FindMessageTypeByName(self, name: str) -> Descriptor:
        if not (found := self._descriptors.message(name)):
            raise UnknownTypeError(name)
        return found

    def message(self, json: object, kind: Descriptor, path: str) -> None:
        if not own_form(kind):
            self._fields(json, kind, path)
        elif kind.name == "Any":
            self._any(json, path)
        elif kind.name in ("Struct", "ListValue", "Value"):
            _check_free_form(json, path or "it")
        elif wrapped := kind.fields_by_name.get("value"):
            self._value(json, wrapped, path or "value")

    def _any(self, json: object, path: str) -> None:
        if json == {}:
            return
        if not (isinstance(json, dict) and isinstance(url := json.get("@type"), str)):
            raise InvalidArgumentsError(f"{path or 'it'} must be an object whose @type is a URL")
        kind = self.FindMessageTypeByName(url.rpartition("/")[2])
        fields = {name: value for name, value in json.items() if name != "@type"}
        if not own_form(kind):
            self._fields(fields, kind, path)
        elif fields.keys() == {"value"}:
            self.message(fields["value"], kind, f"{path}.value".lstrip("."))
        else:
            raise InvalidArgumentsError(f"{path or 'it'} must have just @type and value")

    def _fields(self, json: object, kind: Descriptor, path: str) -> None:
        if not isinstance(json, dict):
            raise InvalidArgumentsError(f"{path} must be an object")
        fields = {each.name: each for each in kind.fields}
        fields |= {each.json_name: each for each in kind.fields}
        if kind.is_extendable:
            fields |= {f"[{e.full_name}]": e for e in kind.file.pool.FindAllExtensions(kind)}
        taken: dict[object, str] = {}
        for name, value in json.items():
            place = f"{path}.{name:.100}".lstrip(".")
            if not (field := fields.get(name)):
                known = ", ".join(each.json_name for each in kind.fields)
                choice = f"choose from {known:.400}" if known else f"{kind.name} has none"
                raise InvalidArgumentsError(f"{place} is no field: {choice}")
            for slot in (field, None if value is None else field.containing_oneof):
                if slot and (other := taken.setdefault(slot, place)) != place:
                    raise InvalidArgumentsError(f"give only one of {other} and {place}")
            if held := map_value(field):
                key_field = cast(Descriptor, field.message_type).fields_by_name["key"]
                for key, each in value.items() if isinstance(value, dict) else ():
                    self._value(key, key_field, f"each key of {place}")
                    self._value(each, held, f"{place}.{key:.100}")
            elif field.is_repeated:
                for index, each in enumerate(value) if isinstance(value, list) else ():
                    self._value(each, field, f"{place}.{index}")
            elif value is not None:
                self._value(value, field, place)

    def _value(self, json: object, field: Field, path: str) -> None:
        if field.message_type:
            self.message(json, field.message_type, path)
        elif field.type == Field.TYPE_BYTES:
            if not (isinstance(json, str) and re.match(BASE64, json)):
                raise InvalidArgumentsError(f"{path} must be base64")
        elif field.cpp_type in _INTEGERS and _may_be_rounded(json):
            raise InvalidArgumentsError(f"{path} must be an integer, in digits alone")


def _may_be_rounded(json: object) -> bool:
    """The parser reads any other spelling of an integer as a double."""
    if isinstance(json, str):
        return not re.fullmatch("-?[0-9]+", json)
    return isinstance(json, float) and abs(json) >= _EXACT_BELOW


def _check_free_form(json: object, path: str) -> None:
    """Its numbers are doubles, so a 64-bit id would arrive as another id."""
    values = [json]
    for each in values:
        if isinstance(each, dict | list):
            values += each.values() if isinstance(each, dict) else each
        elif isinstance(each, int) and abs(each) < 2**64 and float(each) != each:
            raise InvalidArgumentsError(f"{path} has an integer that would be rounded: quote it")
