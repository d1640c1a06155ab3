"""The tools of a chaos run. Each writes down its start before it does anything else."""

import asyncio
import hashlib
import os
import secrets

from tests.chaos.history import CROWDED_LIMIT, NOT_IDEMPOTENT, OWN_LIMIT
from tests.fixtures.journal import note
from toolbus import NotFoundError, TransientError
from toolbus.stores.lease import Lease
from toolbus_workers import Context, Toolset

if os.environ.get("CHAOS_WITHOUT_CLAIM"):
    # A worker that believes its claim to be fresh never writes one.
    Lease.is_fresh = True

# A suspect call runs in a child of its worker, and shares that worker's fate.
WORKER = os.getpid() if os.getppid() == int(os.environ["CHAOS_RUN"]) else os.getppid()

tools = Toolset()


def hiccup():
    return TransientError("try again", changed_nothing=True)


def add(name, refusal=None, **policy):
    """A tool that raises `refusal()` on a call's first `refusals` attempts."""

    async def tool(
        token: str, seconds: float, refusals: int, padding: str, swell: int, ctx: Context
    ) -> str:
        """Work for a while, then return a text that no other run returns."""
        run = secrets.token_hex(8)
        note("start", run=run, token=token, tool=name, call_id=ctx.call_id, worker=WORKER)
        if refusal and ctx.attempt <= refusals:
            note("changed nothing", run=run)
            raise refusal()
        await asyncio.sleep(seconds)
        text = f"{token} {run} {padding}{'x' * swell}"
        note("end", run=run, digest=hashlib.sha256(text.encode()).hexdigest())
        return text

    tools.tool(name=name, read_only=name not in NOT_IDEMPOTENT, **policy)(tool)


add("read")
add("write")
add("flaky_read", TransientError)
add("careful_write", hiccup)
add("paced_read", hiccup, limit="shared")
add("paced_write", limit="shared", rate=f"{OWN_LIMIT.per_second}/s", burst=OWN_LIMIT.burst)
add("read_or_read", TransientError, retries=1, fallback=["read"])
add("read_or_write", NotFoundError, fallback=["write"])
add("write_or_read", NotFoundError, fallback=["read"])
add("write_or_write", hiccup, retries=1, fallback=["write"])
add("crowded_write", rate=f"{CROWDED_LIMIT.per_second}/s")
add("crowded_read", concurrency=4)
add("hoard_results")
add("hoard_letters", TransientError, retries=0, breaker_failures=0)
