"""One session with a mounted server, from connecting until it is lost."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from toolbus.concurrency.background import Background
from toolbus_workers.config.entry import ServerEntry
from toolbus_workers.sources.mcp.client import transports
from toolbus_workers.sources.mcp.client.changes import Changes
from toolbus_workers.sources.mcp.client.peer import RpcError, UpstreamLostError
from toolbus_workers.sources.mcp.client.session import Relist, UpstreamSession

log = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT = 120.0
"""Long, because `npx` and `uvx` download the server first."""


@dataclass
class Upstream:
    session: UpstreamSession
    changes: Changes
    can_keep_state: bool

    @property
    def is_lost(self) -> bool:
        return self.session.peer.lost.done()

    @property
    def has_work_of_its_own(self) -> bool:
        """It watches a resource for somebody, or may still be running an abandoned call."""
        return self.changes.has_subscribers or self.session.router.has_abandoned_calls


@contextlib.asynccontextmanager
async def connected(
    entry: ServerEntry,
    probe: bool,
    owner: str | None,
    on_updated: Callable[[str], None],
    input_schemas: dict[str, Any],
    relist: Relist,
) -> AsyncIterator[Upstream]:
    """Whatever goes wrong with the server, in the block too, is raised as UpstreamLostError."""
    background = Background()
    failure: UpstreamLostError | None = None
    async with transports.connect(entry) as (peer, can_keep_state):
        peer.input_schemas = input_schemas
        try:
            session = UpstreamSession(peer, background, entry.isolate, owner, relist)
            changes = Changes(session, background, on_updated)
            async with asyncio.timeout(HANDSHAKE_TIMEOUT):
                await session.open(probe)
            background.spawn(changes.keep_in_sync())
            yield Upstream(session, changes, can_keep_state())
        except UpstreamLostError as error:
            failure = error
        except TimeoutError:
            failure = UpstreamLostError(f"it did not answer within {HANDSHAKE_TIMEOUT:g} s")
        except RpcError as error:
            failure = UpstreamLostError(f"it answered with an error ({error!s:.300})")
        except Exception as error:
            log.exception("%s answered in a way that toolbus cannot read.", entry.origin)
            failure = UpstreamLostError(f"its answers could not be read ({type(error).__name__})")
        finally:
            await background.cancel()
    if failure:
        raise failure
