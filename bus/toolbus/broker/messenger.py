"""Records that go from one process to another, sealed, without being stored."""

import logging
from collections.abc import Callable

from toolbus.broker.cipher import Cipher
from toolbus.broker.connection import Connection, Message
from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError, T

log = logging.getLogger(__name__)


class Messenger:
    def __init__(self, connection: Connection, cipher: Cipher) -> None:
        self.connection = connection
        self.cipher = cipher

    def send(self, subject: str, record: object, reply: str = "") -> None:
        data = self.cipher.seal(codec.encode(record), subject)
        self.connection.publish(subject, data, reply)

    async def listen(
        self, subject: str, records: Codec[T], on_record: Callable[[T, Message], object], what: str
    ) -> None:
        """`on_record` may refuse one by raising FormatError. `what` names it in the log."""

        def on_message(message: Message) -> None:
            try:
                on_record(records.decode(self.cipher.open(message.data, message.subject)), message)
            except FormatError as error:
                log.warning("Ignored %s: %s.", what, error)

        await self.connection.subscribe(subject, on_message)
