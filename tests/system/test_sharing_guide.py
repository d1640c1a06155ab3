"""The example of docs/guides/sharing.md shows what the page says."""

import asyncio
import re
import shlex

from tests.rig import free_port, rpc, wait_for
from tests.rig.clients import bearer
from tests.rig.docs import blocks

PAGE = "docs/guides/sharing.md"


async def test_a_caller_passes_the_batch_and_status_says_whose_calls_wait(rig):
    rig.write("tools.py", blocks(PAGE, "python")[0])
    rig.config(blocks(PAGE, "toml")[0])
    port = free_port()
    await rig.start("dev", "tools.py", "--port", port, "--nats-port", free_port()).logged(
        "is ready"
    )
    loop, call, of_tool, of_bus = blocks(PAGE, "sh")[0].splitlines()

    async def said(line):
        return (await rig.run(*shlex.split(line, comments=True)[1:], "--url", f"127.0.0.1:{port}"))[
            1
        ]

    # Twenty processes would only be slow to start.
    count, token = re.search(r"seq (\d+).*--token (\S+)", loop).groups()
    request = ("tools/call", {"name": "search", "arguments": {"query": "archive"}}, bearer(token))
    url = f"http://127.0.0.1:{port}/mcp"
    batch = [asyncio.create_task(rpc(url, *request)) for _ in range(int(count))]
    await wait_for(lambda: any(each.done() for each in batch))
    answer, tool, bus = await asyncio.gather(said(call), said(of_tool), said(of_bus))
    assert not all(each.done() for each in batch)
    assert answer == "Results for refunds\n"
    assert re.search(r"Callers\n.*\n +nightly +\d+ +\d+", tool)
    assert re.search(r"Budgets\n.*\n +nightly +1\d[.\d]* +20 ", bus)
    for each in batch:
        each.cancel()
    await asyncio.gather(*batch, return_exceptions=True)
