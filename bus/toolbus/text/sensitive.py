"""Which fields are sensitive: those with a well-known name, and those that a schema marks."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from toolbus.text import json_pointer

_LONGEST_NAME = 200
_SECRET = re.compile(
    r"""
    passw(or)?d | passphrase | secret(?!ar)(?!.*(name|id|arn|path|ref)s?$)
    | (pwd | passcode | authorization | credentials? | cookies? | bearer | jwt | dsn | cv[cv]
      | (api|access|private|signing|encryption|license|subscription|master|ssh|auth|app)keys?
      | accountkeys? | (db|user|admin|root|smtp|mail|ftp|proxy)pass | (seed|recovery)phrase
      | (api|access|auth|refresh|session|bearer)tokens
      | token | connectionstring | cardnumber | creditcard | securitycode | mnemonic)\d*$
    | ^(auth|pass|pin|t?otp|ssn)$
    """,
    re.VERBOSE,
)
# Places in a list and pieces of a model's text are called tokens too.
_HARMLESS = re.compile(
    r"(page|paging|pagination|next|prev|previous|continuation|cursor|sync|resume|skip|delta"
    r"|progress|idempotency|max|min|per|start|stop|eos|bos|pad)token$"
)
_SEPARATORS = re.compile(r"[\W_]+")
_IN_PLACE = ("anyOf", "oneOf", "allOf", "then", "else", "items", "prefixItems")


def spelling(name: str) -> str:
    """The same for `api_key`, `apiKey` and `API-Key`."""
    return _spelling(name[-_LONGEST_NAME:])[0]


def is_well_known(name: str) -> bool:
    return _spelling(name[-_LONGEST_NAME:])[1]


@functools.lru_cache(maxsize=4096)
def _spelling(name: str) -> tuple[str, bool]:
    plain = _SEPARATORS.sub("", name).casefold() or name
    return plain, bool(_SECRET.search(plain)) and not _HARMLESS.search(plain)


def marked_in(schema: object) -> tuple[str, ...]:
    """The properties, at any depth, that are `writeOnly` or have the `format` "password"."""
    if not (marked := list(filter(_is_marked, json_pointer.objects_in(schema)))):
        return ()
    # A mark flows outwards, from a subschema to whatever uses it, until it reaches a property.
    users: dict[int, list[dict[str, Any]]] = defaultdict(list)
    names: dict[int, list[str]] = defaultdict(list)
    for part in json_pointer.objects_in(schema):
        for used in _used_by(part, schema):
            users[id(used)].append(part)
        for name, field in _table(part.get("properties")).items():
            names[id(field)].append(name)
    seen = {id(part) for part in marked}
    for part in marked:
        for user in users[id(part)]:
            if id(user) not in seen:
                seen.add(id(user))
                marked.append(user)
    return tuple(sorted({name for part in marked for name in names[id(part)]}))


def _is_marked(part: dict[str, Any]) -> bool:
    return part.get("writeOnly") is True or part.get("format") == "password"


def _used_by(part: dict[str, Any], root: Any) -> Iterator[object]:
    """The subschemas that describe the same field as `part`, or its unnamed members."""
    for keyword in (*_IN_PLACE, "additionalProperties"):
        if used := part.get(keyword):
            yield from used if isinstance(used, list) else [used]
    yield from _table(part.get("patternProperties")).values()
    if target := json_pointer.resolve(part.get("$ref"), root):
        yield target


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
