"""How hooks meet inner calls, in the pytest kit."""

import runpy
from pathlib import Path

from toolbus import TransientError
from toolbus_bridge import Hooks
from toolbus_workers import Context, Toolset

REDACTION = Path(__file__).parents[3] / "examples/hooks/redaction.py"


def test_the_shipped_redaction_hides_from_the_caller_but_not_from_the_next_step(toolbus):
    tools, watching, mailed, seen = Toolset(), Hooks(), [], {}

    @tools.tool
    def charge() -> str:
        return "ann@example.com"

    @tools.tool
    def mail(to: str) -> None:
        mailed.append(to)

    @tools.tool(resumable=True)
    async def order(ctx: Context) -> str:
        await ctx.call("mail", {"to": (address := await ctx.call("charge"))})
        return f"Told {address}"

    @watching.around("*")
    async def watch(call, proceed):
        seen[call.tool] = call.outer
        return await proceed(call)

    bus = toolbus(tools, hooks=[runpy.run_path(str(REDACTION))["hooks"], watching])
    assert bus.call("order").text == "Told [address]" and mailed == ["ann@example.com"]
    assert seen == {"order": None, "charge": "order", "mail": "order"}
    assert bus.call("charge").text == "[address]"


def test_a_long_error_is_not_cut_inside_what_a_hook_would_redact(toolbus):
    own = Toolset()

    @own.tool
    def complain(filler: int) -> None:
        raise TransientError("x " * filler + "kim.lee@example.com", changed_nothing=True)

    hooks = runpy.run_path(str(REDACTION))["hooks"]
    bus = toolbus(own, hooks=hooks, config="[tools.complain]\nretries = 0")
    assert "[address]" in bus.call("complain", filler=480).text
    assert "kim" not in bus.call("complain", filler=493).text
