"""Giving up on a call, and knowing a repeat's result from a new one."""

import re

from tests.rig import info

NOTICE = r"\[toolbus\] This is the result of the same call sent \d+ s ago, and it ran once\."


async def give_up(rig, bridge, tool, arguments, until="caller left"):
    """Start a call, and close its connection once it runs."""
    tag = arguments["tag"]
    before = len(rig.journal(tag=tag))
    call = bridge.begin(tool, arguments)
    await rig.noted(before + 1, tag=tag)
    call.cancel()
    await rig.noted(event=until, tag=tag)


def is_repeat(result):
    said = re.fullmatch(NOTICE, result["content"][-1]["text"])
    assert bool(said) == info(result).get("repeat", False)
    return bool(said)
