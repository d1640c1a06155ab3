"""JetStream's snapshot and restore API, which moves one stream as a run of chunks."""

import asyncio
import time
from functools import partial
from typing import Any, BinaryIO

from toolbus.broker.connection import Connection, Message, persist
from toolbus.model.errors import BrokerError, NotStoredError

_CHUNK = 128 * 1024
_SILENCE = 30.0
_STALL = 5.0
"""The broker gives up a restore that gets no chunk for this long."""
_WHOLE_STREAM = 600.0
"""How long the broker may take to check or to load all of a stream's messages."""


async def take(connection: Connection, stream: str, file: BinaryIO) -> dict[str, Any]:
    """Write a stream, without its consumers, to `file`. Returns its `config` and `state`."""
    inbox, epoch = connection.new_inbox(), connection.epoch
    chunks: asyncio.Queue[Message] = asyncio.Queue()
    request = {"deliver_subject": inbox, "no_consumers": True, "jsck": True, "chunk_size": _CHUNK}
    await connection.subscribe(inbox, chunks.put_nowait)
    try:
        described = await connection.api(f"STREAM.SNAPSHOT.{stream}", request, _WHOLE_STREAM)
        number = 0
        while (chunk := await asyncio.wait_for(chunks.get(), _SILENCE)).data or chunk.reply:
            number += 1
            # A snapshot has no checksum, but each chunk's reply subject ends in its number.
            if chunk.reply and not chunk.reply.endswith(f".{number}"):
                raise BrokerError("a part of the snapshot was lost on its way")
            file.write(chunk.data)
            if chunk.reply:
                connection.publish(chunk.reply, b"")
    except TimeoutError:
        raise BrokerError("the broker stopped sending the snapshot") from None
    finally:
        await connection.unsubscribe(inbox)
    status = chunk.headers or {}
    if status.get("Status", "204") != "204" or not number or epoch != connection.epoch:
        raise BrokerError(status.get("Description", "the snapshot was cut short"))
    return {part: described[part] for part in ("config", "state")}


async def load(connection: Connection, described: dict[str, Any], file: BinaryIO) -> None:
    """Create a stream from what `take` wrote and returned."""
    method = f"STREAM.RESTORE.{described['config']['name']}"
    subject = (await connection.api(method, described, _SILENCE))["deliver_subject"]
    while chunk := file.read(min(_CHUNK, connection.max_size)):
        # In a cluster, we may learn of the subject before our server does. A chunk that may have
        # arrived is never sent again, since the broker would append it twice.
        send = partial(connection.request, subject, chunk, timeout=_SILENCE)
        if said := (await persist(send, time.time() + _STALL, after=NotStoredError)).data:
            raise BrokerError(said.decode(errors="replace"))
    connection.unwrap((await connection.request(subject, timeout=_WHOLE_STREAM)).data)
