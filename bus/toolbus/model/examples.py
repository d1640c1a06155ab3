"""A tool's examples, which serve as its self-tests and as training samples."""

from typing import Any

import msgspec


class Example(msgspec.Struct, frozen=True, omit_defaults=True):
    """One use of a tool. With nothing expected, any result that is not an error passes."""

    request: str
    """What a user would ask for, in words."""
    arguments: dict[str, Any] = {}
    result: Any = msgspec.UNSET
    """The structured result or the whole text. An object may have more fields than these."""
    contains: str = ""
    """A piece of the result's text."""
    error: str = ""
    """The kind of error that is expected, or a piece of its message."""
