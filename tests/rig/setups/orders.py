"""Steering the tools of fixtures/orders.py, and reading what they did."""

from collections import Counter

from tests.rig import error_kind, text

STEPS = ("charge", "ship", "mail")
QUICK = '[tools."*"]\nbackoff = "10ms"\n'
ONCE_EACH = dict.fromkeys(STEPS, 1)


def tell(rig, tag, point, what):
    rig.write(f"{tag}.{point}", what)


def mend(rig, tag, point):
    (rig.folder / f"{tag}.{point}").unlink()


async def held(rig, bridge, tag, point, tool="order", meta=None, **arguments):
    """A call that has reached `point`, and stays there until that is mended."""
    tell(rig, tag, point, "hold")
    call = bridge.begin(tool, {"tag": tag, **arguments}, meta)
    await rig.noted(tag=tag, point=point)
    return call


def count(rig, tag, event="effect"):
    return Counter(each["tool"] for each in rig.journal(event=event, tag=tag))


def step_starts(rig, tag):
    return {tool: times for tool, times in count(rig, tag, "start").items() if tool in STEPS}


def value(result):
    assert not result.get("isError"), (error_kind(result), text(result))
    return result.get("structuredContent", result["content"] and text(result))


async def replay(rig, bridge, call_id, *options):
    """The exit status of `toolbus dead replay`, and all that it said."""
    token = bridge.headers.get("Authorization", "").removeprefix("Bearer ")
    where = ("--url", bridge.url, *(("--token", token) if token else ()))
    status, out, err = await rig.run("dead", "replay", call_id, *options, *where)
    return status, " ".join((out + err).split())
