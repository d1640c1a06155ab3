"""A child of a tool's TaskGroup raises, which before Python 3.13 looks like a cancellation."""

import asyncio
import contextlib

import pytest

from toolbus_bridge.calls.tracking import timing
from toolbus_workers import Context, Toolset


async def fail_in_a_group(cleanup=0.0):
    async def fail():
        await asyncio.sleep(0)
        raise KeyError("gone")

    async def linger():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(cleanup)

    async with asyncio.TaskGroup() as group:
        group.create_task(fail())
        group.create_task(linger())


async def raises() -> None:
    await fail_in_a_group()


async def recovers() -> int:
    with contextlib.suppress(ExceptionGroup):
        await fail_in_a_group()
    return asyncio.current_task().cancelling()


async def hangs_afterwards() -> None:
    await recovers()
    await asyncio.Event().wait()


async def hangs_in_the_group() -> None:
    await fail_in_a_group(cleanup=1)


@pytest.mark.parametrize(
    ("function", "limit", "kind", "said"),
    [
        (raises, "timeout", "failed", "ExceptionGroup"),
        (recovers, "timeout", None, "0"),
        (hangs_afterwards, "timeout", "timeout", "timed out"),
        (hangs_afterwards, "deadline", "timeout", "time that the call had"),
        (hangs_in_the_group, "timeout", "timeout", "timed out"),
    ],
)
def test_the_call_ends_as_what_happened(toolbus, monkeypatch, function, limit, kind, said):
    # The worker's answer is under test. The bridge would give its own a moment after the deadline.
    monkeypatch.setattr(timing, "answer_by", lambda call, *_: call.deadline + 30)
    tools = Toolset()
    tools.tool(name="it", read_only=True, retries=0)(function)
    seconds = 3 if limit == "deadline" else 0.7  # A deadline runs before the call has started.
    config = f'[tools.it]\n{limit} = "{seconds}s"\n' if kind == "timeout" else ""
    result = toolbus(tools, config=config).call("it")
    assert (result.error_kind, result.attempts) == (kind, 1) and said in result.text


def test_a_child_that_lacks_a_credential_ends_the_call_so(toolbus):
    tools = Toolset()

    @tools.tool(read_only=True)
    async def it(ctx: Context) -> None:
        async def read():
            await ctx.credential("crm")

        async with asyncio.TaskGroup() as group:
            group.create_task(read())

    result = toolbus(tools, credentials={"other": "hush-hush"}).call("it")
    assert result.error_kind == "permission" and "credentials set crm" in result.text
