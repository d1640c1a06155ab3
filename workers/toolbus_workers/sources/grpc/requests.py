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


class UnknownTypeError(InvalidArgumentsError):
    """An `Any` names a type that the server may yet describe."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the type {name:.200} is unknown")
        self.name = name


class _Finder:
    """Stands in for a pool, of which protobuf's parser asks only this."""

    def __init__(self, descriptors: Descriptors) -> None:
        self._descriptors = descriptors

    def FindMessageTypeByName(self, name: str) -> Descriptor:
        if not (found := self._descriptors.message(name)):
            raise UnknownTypeError(name)
        return found


def encode(arguments: dict[str, Any], kind: Descriptor, descriptors: Descriptors) -> bytes:
    """Raises InvalidArgumentsError."""
    message, json = GetMessageClass(kind)(), cast(Any, arguments)
    if needs_an_object(kind):
        if unknown := arguments.keys() - {"value"}:
            raise InvalidArgumentsError(f"{min(unknown):.100} is no field: there is only value")
        if not arguments:
            return b""
        json = arguments["value"]
    _check(json, kind, "")
    try:
        json_format.ParseDict(json, message, False, cast(DescriptorPool, _Finder(descriptors)))
        return message.SerializeToString()
    except (json_format.ParseError, EncodeError, ValueError, TypeError, KeyError) as error:
        # protobuf quotes the value that it refuses.
        raise InvalidArgumentsError(hidden(str(error))[:600].rstrip(".")) from None


def _check(json: object, message: Descriptor, path: str) -> None:
    """Refuse what protobuf's parser would drop without a word, or explain badly."""
    if own_form(message):
        if message.name == "BytesValue":
            _check_value(json, message.fields_by_name["value"], path or "value")
        if message.name == "Any" and not (
            isinstance(json, dict) and isinstance(json.get("@type", ""), str)
        ):
            raise InvalidArgumentsError(f"{path or 'it'} must be an object whose @type is a URL")
        return
    if not isinstance(json, dict):
        raise InvalidArgumentsError(f"{path} must be an object")
    fields = {each.name: each for each in message.fields}
    fields |= {each.json_name: each for each in message.fields}
    taken: dict[object, str] = {}
    for name, value in json.items():
        place = f"{path}.{name:.100}".lstrip(".")
        if not (field := fields.get(name)):
            if name.startswith("["):
                continue  # It is an extension, which the parser checks.
            known = ", ".join(each.json_name for each in message.fields)
            choice = f"choose from {known:.400}" if known else f"{message.name} has none"
            raise InvalidArgumentsError(f"{place} is no field: {choice}")
        for slot in (field, None if value is None else field.containing_oneof):
            if slot and (other := taken.setdefault(slot, place)) != place:
                raise InvalidArgumentsError(f"give only one of {other} and {place}")
        if held := map_value(field):
            for key, each in value.items() if isinstance(value, dict) else ():
                _check_value(each, held, f"{place}.{key:.100}")
        elif field.is_repeated:
            for index, each in enumerate(value) if isinstance(value, list) else ():
                _check_value(each, field, f"{place}.{index}")
        elif value is not None:
            _check_value(value, field, place)


def _check_value(json: object, field: Field, path: str) -> None:
    if field.message_type:
        _check(json, field.message_type, path)
    elif field.type == Field.TYPE_BYTES and not (isinstance(json, str) and re.match(BASE64, json)):
        raise InvalidArgumentsError(f"{path} must be base64")
