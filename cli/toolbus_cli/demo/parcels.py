"""The demo's REST API. It knows nothing of toolbus, and says when each request reached it."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import AsyncIterator

RATE = 5
DOCUMENT = """\
openapi: 3.1.0
servers: [url: "{url}"]
paths:
  /parcels/{{id}}:
    get:
      operationId: track
      summary: Say where a parcel is.
"""
CONFIG = f'[tools.parcels_track]\nrate = "{RATE}/s"\n'


@contextlib.asynccontextmanager
async def serving() -> AsyncIterator[str]:
    """Gives the API's document."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            trace = re.search(r"(?im)^traceparent: 00-(\w+)", head)
            seen = {"line": head.partition(" HTTP/")[0], "at": time.time()}
            body = json.dumps(seen | {"trace_id": trace and trace[1]})
            writer.write(
                f"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{body}".encode()
            )

    with contextlib.closing(await asyncio.start_server(answer, "127.0.0.1", 0)) as server:
        yield DOCUMENT.format(url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
