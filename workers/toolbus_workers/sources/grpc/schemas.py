"""The JSON Schema of a message in protobuf JSON."""

from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import Descriptor, EnumDescriptor
from google.protobuf.descriptor import FieldDescriptor as Field

from toolbus_workers.sources.grpc.well_known import SCALARS, map_value, needs_an_object, own_form

Json = dict[str, Any]

_MAX_FIELDS = 250
"""Some messages reach thousands of fields. The nearest are described, and all can be sent."""
_MAX_COMMENT = 300
_MAX_EXPLAINED = 30


class Schemas:
    """Makes one self-contained schema.

    No object is closed, since a field also goes by its name in the .proto file. Reading the
    arguments refuses the unknown ones.
    """

    def __init__(self, comment: Callable[[str], str], is_reply: bool) -> None:
        self._comment, self._is_reply = comment, is_reply
        self._referred: list[Descriptor] = []
        self._room = _MAX_FIELDS

    def of_one(self, message: Descriptor) -> Json:
        if not (form := own_form(message)):
            return self._with_definitions(self._fields(message))
        if needs_an_object(message):
            return {"type": "object", "properties": {"value": self._or_null(form)}}
        return dict(form)

    def of_stream(self, message: Descriptor) -> Json:
        properties = {
            "messages": {"type": "array", "items": self._message(message)},
            "last": self._message(message),
            "leftOut": {"type": "integer", "description": "How many more came before `last`."},
            "complete": {"type": "boolean", "description": "Whether the stream came to its end."},
            "cut": {"type": "string", "description": "Why it did not."},
            "error": {"type": "object", "description": "The status with which it failed."},
        }
        required = ["messages", "complete"]
        return self._with_definitions(
            {"type": "object", "properties": properties, "required": required}
        )

    def _with_definitions(self, schema: Json) -> Json:
        # The list grows meanwhile, breadth first.
        definitions = {each.full_name: self._or_null(self._fields(each)) for each in self._referred}
        return schema | {"$defs": definitions} if definitions else schema

    def _fields(self, message: Descriptor) -> Json:
        properties = {field.json_name: self._field(field) for field in message.fields}
        return _described({"type": "object", "properties": properties}, self._said(message))

    def _field(self, field: Field) -> Json:
        if held := map_value(field):
            schema = {"type": "object", "additionalProperties": self._value(held)}
        elif field.is_repeated:
            schema = {"type": "array", "items": self._value(field)}
        else:
            schema = self._value(field)
        notes = [self._said(field)]
        if (oneof := field.containing_oneof) and len(oneof.fields) > 1:
            # In words, since model APIs refuse a `oneOf` at the top of a schema.
            names = ", ".join(each.json_name for each in oneof.fields[:_MAX_EXPLAINED])
            more = " and others" if len(oneof.fields) > _MAX_EXPLAINED else ""
            notes += self._said(oneof), f"At most one of {names}{more} can be set."
        if field.is_required and not self._is_reply:
            notes.append("Required.")
        if field.GetOptions().deprecated:
            notes.append("Deprecated.")
        return _described(self._or_null(schema), *notes)

    def _or_null(self, schema: Json) -> Json:
        """A null leaves a field unset. A `$ref` has no type, so its definition says this for it."""
        return schema | {"nullable": True} if "type" in schema and not self._is_reply else schema

    def _value(self, field: Field) -> Json:
        if field.message_type:
            return self._message(field.message_type)
        return self._enum(field.enum_type) if field.enum_type else SCALARS[field.type]

    def _message(self, message: Descriptor) -> Json:
        if form := own_form(message):
            return form
        if message not in self._referred:
            if len(message.fields) > self._room:
                return {"type": "object", "description": f"A {message.full_name}."}
            self._room -= len(message.fields)
            self._referred.append(message)
        return {"$ref": f"#/$defs/{message.full_name}"}

    def _enum(self, enum: EnumDescriptor) -> Json:
        if enum.full_name == "google.protobuf.NullValue":
            return {"type": "null"}
        names = [value.name for value in enum.values]
        shown = names[:_MAX_EXPLAINED]
        if self._is_reply:
            # A server that is newer than its descriptors sends values that have only a number.
            return {"type": ["string", "integer"], "description": f"Such as {', '.join(shown)}."}
        comments = {name: self._comment(f"{enum.full_name}.{name}") for name in shown}
        explained = (f"{name}: {text:.100}" for name, text in comments.items() if text)
        numbers = dict.fromkeys(value.number for value in enum.values)
        schema = {"type": ["string", "integer"], "enum": [*names, *numbers]}
        return _described(schema, self._said(enum), *explained)

    def _said(self, declaration: Any) -> str:
        return self._comment(declaration.full_name)[:_MAX_COMMENT]


def _described(schema: Json, *notes: str) -> Json:
    text = " ".join(filter(None, (*notes, schema.get("description"))))
    return schema | {"description": text} if text else schema
