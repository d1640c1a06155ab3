"""The tools of a chaos run. Each writes down its start before it does anything else."""

import asyncio
import hashlib
import os
import secrets

from tests.chaos.ambush import hold_file
from tests.chaos.history import CROWDED_LIMIT, NOT_IDEMPOTENT, ORDER, OWN_LIMIT, STEPS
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


def start(tool, token, call_id):
    run = secrets.token_hex(8)
    note("start", run=run, token=token, tool=tool, call_id=call_id, worker=WORKER)
    return run


def end(run, text):
    note("end", run=run, digest=hashlib.sha256(text.encode()).hexdigest())
    return text


async def reach(token, point):
    if (hold := hold_file(os.environ["JOURNAL"], token, point)).exists():
        note("held", token=token, worker=WORKER)
        while hold.exists():
            await asyncio.sleep(0.05)


def add(name, refusal=None, **policy):
    """A tool that raises `refusal()` on a call's first `refusals` attempts."""

    async def tool(
        token: str, seconds: float, refusals: int, padding: str, swell: int, ctx: Context
    ) -> str:
        """Work for a while, then return a text that no other run returns."""
        run = start(name, token, ctx.call_id)
        if refusal and ctx.attempt <= refusals:
            note("changed nothing", run=run)
            raise refusal()
        await asyncio.sleep(seconds)
        return end(run, f"{token} {run} {padding}{'x' * swell}")

    tools.tool(name=name, read_only=name not in NOT_IDEMPOTENT, **policy)(tool)


def add_step(name):
    @tools.tool(name=name, breaker_failures=0)
    async def step(token: str, order: str, seconds: float, refusals: int, ctx: Context) -> str:
        """Do one step of the call `order`, and return a text that no other run returns."""
        run = start(name, token, order)
        if ctx.attempt <= refusals:
            note("changed nothing", run=run)
            raise hiccup()
        await reach(token, f"during-{name}")
        await asyncio.sleep(seconds)
        return end(run, f"{token} {run}")


@tools.tool(name=ORDER, resumable=True)
async def order(
    token: str, seconds: float, refusals: int, padding: str, swell: int, ctx: Context
) -> str:
    """Return the texts of three steps, one a line. `refusals` are those of the second."""
    run, texts = start(ORDER, token, ctx.call_id), []
    for step in STEPS:
        await reach(token, f"before-{step}")
        arguments = {"token": token, "order": ctx.call_id, "seconds": seconds / len(STEPS)}
        arguments["refusals"] = refusals if step == "ship" else 0
        # A step that has another name on every run is never found again.
        name = run if os.environ.get("CHAOS_WITHOUT_STEP_KEYS") else None
        texts.append(await ctx.call(step, arguments, step=name))
    await reach(token, "after-mail")
    return end(run, "\n".join(texts))


for each in STEPS:
    add_step(each)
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
add("bulky_read")
add("hoard_results")
add("hoard_letters", TransientError, retries=0, breaker_failures=0)
