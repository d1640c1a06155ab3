"""What arrives from the broker."""

from collections.abc import Callable

from msgspec import Struct


class Message(Struct, gc=False):
    subject: str
    reply: str
    data: bytes
    headers: dict[str, str] | None


Handler = Callable[[Message], object]
"""It is called as its message is read from the socket, so it leaves any waiting to a task.

All handlers share the reader's context, so none may set a context variable.
"""
