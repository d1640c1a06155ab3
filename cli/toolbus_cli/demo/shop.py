"""The demo's order and its three steps. Each writes down its start, for the demo to count."""

import asyncio
from pathlib import Path

from toolbus_cli.demo.tools import WORKER
from toolbus_workers import Context, Toolset

STEPS = ("charge", "ship", "mail")
JOURNAL = Path("shop.txt")
"""In the workers' folder. A line has a worker's name, and the tool that it starts or LINGERS."""
LINGERS = "lingers"

tools = Toolset()


@tools.tool(resumable=True)
async def place_order(item: str, ctx: Context) -> str:
    """Stand in for one action that is made of three writes."""
    is_first_run = not JOURNAL.exists()
    _note("place_order")
    payment = await ctx.call("charge", {"item": item})
    if is_first_run:  # So the kill lands between two steps on a slow machine too.
        _note(LINGERS)
        await asyncio.sleep(30)
    parcel = await ctx.call("ship", {"payment": payment})
    return str(await ctx.call("mail", {"parcel": parcel}))


@tools.tool()
async def charge(item: str) -> str:
    """Stand in for taking a payment."""
    _note("charge")
    return f"{item}: paid"


@tools.tool()
async def ship(payment: str) -> str:
    """Stand in for sending a parcel."""
    _note("ship")
    return f"{payment}, shipped"


@tools.tool()
async def mail(parcel: str) -> str:
    """Stand in for telling the customer."""
    _note("mail")
    return f"{parcel} and confirmed"


def _note(what: str) -> None:
    with JOURNAL.open("a") as journal:
        journal.write(f"{WORKER} {what}\n")
