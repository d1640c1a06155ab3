"""What hooks have asked and done, in the console."""

from tests.rig.browser import console_of
from tests.rig.setups.hooked import Hooked


async def test_the_reason_for_an_approval_and_what_each_hook_did(browser, rig):
    hooked = await Hooked.on(rig)
    hooked.tell("t", outer="cents ask", inner="redact")
    await hooked.call("t", "pay_once", amount=7)
    async with console_of(browser, hooked.bridge, "root") as console:
        await console.open("approvals")
        await console.shows("A hook asks: It is <large>.")
        await console.act("Approve")
        await console.reports("Approved")
        await hooked.call("t", "pay_once", amount=7)
        await console.open("audit")
        await console.shows("Hook outer asked for approval", "Hook inner changed result")
