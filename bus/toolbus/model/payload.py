"""The JSON of a call's params, or of its result."""

from typing import cast

import msgspec

from toolbus.model.codec import Record
from toolbus.model.sealed_json import SealedPayload

NO_JSON = msgspec.Raw(b"null")


class Payload(Record):
    """JSON that travels inline, or else the key under which its chunks are stored."""

    json: msgspec.Raw = NO_JSON
    key: str = ""
    chunks: int = 0
    size: int = 0
    """The bytes in all chunks, each of which has at most 512 KiB. 0 from an older process."""


def sealed(payload: Payload) -> Payload:
    """The same to its readers, but encrypted in memory."""
    is_in_the_clear = type(payload) is Payload and payload.json != NO_JSON
    return cast(Payload, SealedPayload(bytes(payload.json))) if is_in_the_clear else payload
