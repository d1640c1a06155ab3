"""What arrives from the broker."""

from collections.abc import Awaitable, Callable
from typing import Protocol


class Message(Protocol):
    subject: str
    reply: str
    data: bytes
    headers: dict[str, str] | None


Handler = Callable[[Message], Awaitable[None]]
