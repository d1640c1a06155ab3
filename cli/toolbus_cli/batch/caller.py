"""A batch's requests to its bridge."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any

import httpx2
import msgspec

from toolbus.model.batches import BATCH, FIRST_SENT, KeyTerms, OwnKeys
from toolbus_cli import rpc
from toolbus_cli.batch.state import Line
from toolbus_cli.batch.verdicts import Ended, Next, NotEnded, verdict_on
from toolbus_cli.remote import Remote

_LONGEST_APPROVAL = 24 * 3600
_TIMEOUT = httpx2.Timeout(60, connect=10, pool=None)
"""A bridge writes to a request that waits every 15 s, so one that is silent for longer is lost."""
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
_TURNED_AWAY = (401, 403, 421)


class Caller:
    def __init__(self, remote: Remote, terms: KeyTerms, schemas: Mapping[str, Any]) -> None:
        self.terms = terms
        """The latest that a bridge has given. No local clock counts, since it may be wrong."""
        self.http = remote.async_client(timeout=_TIMEOUT, limits=_LIMITS)
        self._remote = remote
        self._schemas = schemas

    async def follow_terms(self) -> None:
        """Keep `terms` fresh. Returns once the bus no longer has the batch's keys."""
        while True:
            await asyncio.sleep(min(5.0, self.terms.keep / 10))
            # Old terms only make keys seem to expire sooner.
            with contextlib.suppress(httpx2.HTTPError, ValueError):
                reply = await self.http.get("/own/keys")
                terms = msgspec.json.decode(reply.content, type=OwnKeys).terms
                if terms.scope != self.terms.scope:
                    return
                self.terms = terms

    async def send(self, line: Line, key: str, wait: bool) -> Ended | NotEnded:
        """With `wait`, a call that needs an approver waits for the decision."""
        call, remote = line.call, self._remote
        meta: dict[str, object] = {
            BATCH: True,
            "toolbus/whole-result": True,
            "toolbus/approval-wait-seconds": _LONGEST_APPROVAL if wait else 0,
            "toolbus/idempotency-key": call.key or key,
        }
        meta |= {FIRST_SENT: line.first_sent} if line.first_sent else {}
        params = {"name": call.tool, "arguments": call.arguments, "_meta": meta}
        try:
            reply = await rpc.send(self.http, "tools/call", params, self._schemas)
        except httpx2.HTTPError as error:
            was_sent = not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            return NotEnded(Next.RETRY, remote.unreachable(error), may_have_run=was_sent)
        status = reply.status_code
        if status in _TURNED_AWAY:
            return NotEnded(Next.STOP, remote.refusal(status, reply.content), may_have_run=False)
        if status == 413:
            message = "It is larger than the bridge, or a proxy before it, takes. It did not run."
            return Ended(
                error={"kind": "validation", "message": message, "safe": not line.first_sent}
            )
        if response := rpc.response_in(reply):
            return verdict_on(response, was_in_doubt=line.first_sent is not None)
        reason = f"{remote.url} ended a request with no answer (HTTP {status})."
        return NotEnded(Next.RETRY, reason, may_have_run=True)
