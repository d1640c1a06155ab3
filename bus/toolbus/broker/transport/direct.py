"""nats-py's client, with a plain function call for each message in and out.

Its own way takes three coroutines to publish, and a queue and a task to deliver. The socket, the
protocol, reconnecting and flushing all remain nats-py's.
"""

import asyncio

import nats.errors
from nats.aio.client import Client
from nats.aio.subscription import Subscription
from nats.protocol.command import hpub_cmd, pub_cmd

from toolbus.broker.transport.messages import Handler, Message


class DirectClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._handlers: dict[int, Handler] = {}

    def send(self, subject: str, data: bytes, reply: str, headers: dict[str, str] | None) -> None:
        """Like `publish`. All that is sent in one turn of the event loop shares one write."""
        size, status = len(data), self._status
        if not subject:
            raise nats.errors.BadSubjectError
        if size > self._max_payload:
            raise nats.errors.MaxPayloadError
        if status == Client.CLOSED:
            raise nats.errors.ConnectionClosedError
        if status != Client.CONNECTED and self._pending_data_size > self._max_pending_size:
            raise nats.errors.OutboundBufferLimitError
        if headers:
            lines = "\r\n".join(map(": ".join, headers.items()))
            if not lines.count("\r") == lines.count("\n") == len(headers) - 1:
                raise nats.errors.BadHeaderError(", ".join(headers))
            command = hpub_cmd(subject, reply, f"NATS/1.0\r\n{lines}\r\n\r\n".encode(), data)
        else:
            command = pub_cmd(subject, reply, data)
        # Whoever has left something pending has woken the flusher, and so does a reconnect.
        if not self._pending and self._flush_queue and self._flush_queue.empty():
            self._flush_queue.put_nowait(asyncio.Future())
        self.stats["out_msgs"] += 1
        self._pending.append(command)
        self._pending_data_size += len(command)

    async def listen(self, subject: str, handler: Handler) -> Subscription:
        """Like `subscribe`."""
        self._handlers[self._sid + 1] = handler
        return await self.subscribe(subject)

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        self._handlers.pop(sid, None)
        super()._remove_sub(sid, max_msgs)

    async def _process_msg(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes
    ) -> None:
        if not (handler := self._handlers.get(sid)):
            return await super()._process_msg(sid, subject, reply, data, headers)
        self.stats["in_bytes"] += len(data)
        fields = await self._process_headers(headers) if headers else None
        try:
            handler(Message(subject.decode(), reply.decode(), data, fields))
        except Exception as error:
            await self._error_cb(error)
        except asyncio.CancelledError as error:
            # A handler does not wait, so this is not the reader's own, and must not end it.
            await self._error_cb(RuntimeError(f"a handler raised {error!r}"))
        return None
