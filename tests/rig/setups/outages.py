"""Outages that the bus must not take for health, and ways to hear what it says of them."""

import contextlib
import json

import nats

from tests.rig.clients import http_client
from tests.rig.processes import wait_for
from toolbus.broker.subjects import Subjects
from toolbus.model.names import lane_of

MANY = [f"crm_{number:02}" for number in range(15)]
NEIGHBOUR = {"user": "neighbour", "password": "neighbour"}
TWO_ACCOUNTS = """
accounts {
  APP: { users: [{user: app, password: app}], jetstream: enabled }
  NEIGHBOUR: { users: [{user: neighbour, password: neighbour}], jetstream: enabled }
}
no_auth_user: app
"""
"""What the neighbour stores counts against the server's limit, but the bus cannot see it."""


async def verdict(bridge):
    return (await bridge.get("/admin/status")).json()


async def found(bridge, kind):
    """Wait for a finding of this kind."""

    async def has_it():
        return next((e for e in (await verdict(bridge))["findings"] if e["kind"] == kind), None)

    return await wait_for(has_it)


async def is_well(bridge):
    return (await verdict(bridge))["level"] == "ok"


async def status(rig, bridge, *args):
    """Its exit status, and its output on one line."""
    code, out, err = await rig.run("status", "--url", bridge.base, *args)
    return code, " ".join((out + err).split())


async def order(bridge, method, path):
    async with http_client(headers=bridge.headers) as http:
        response = await http.request(method, f"{bridge.base}/admin/{path}")
    assert response.is_success, response.text


async def sixteen_tools(rig):
    """Returns a bridge, the worker that serves all tools but one, and its id."""
    rig.config('bridge.keep_listed = "1s"')
    rig.worker("scripted.py", env={"TOOLS": "search"})
    worker = rig.worker("scripted.py", env={"TOOLS": " ".join(MANY)})
    bridge = await rig.bridge().offers("search", *MANY)
    workers = (await bridge.get("/admin/workers")).json()["workers"]
    return bridge, worker, next(each["id"] for each in workers if each["tools"] == MANY)


async def lists_only(bridge, *names):
    async def has_unlisted():
        return set(await bridge.tools()) == set(names)

    await wait_for(has_unlisted)


async def _fill(js, subject):
    for size in (100_000, 1000, 10):
        with contextlib.suppress(nats.errors.Error):
            for _ in range(200):
                await js.publish(subject, bytes(size))


async def fill_broker(rig, **login):
    async with rig.broker.jetstream(**login) as js:
        await js.add_stream(name="theirs")
        await _fill(js, "theirs")


async def empty_broker(rig, **login):
    async with rig.broker.jetstream(**login) as js:
        await js.delete_stream("theirs")


async def fill_queue(rig, tool):
    """Give a tool's queue stream a max_bytes, and use that up with what is no call."""
    async with rig.broker.jetstream() as js:
        subject = Subjects(rig.namespace).calls("stray.0_0_0.any", lane_of("", tool))
        name = await js.find_stream_name_by_subject(subject)
        config = (await js._api_request(f"$JS.API.STREAM.INFO.{name}"))["config"]
        config["max_bytes"] = 300_000
        await js._api_request(f"$JS.API.STREAM.UPDATE.{name}", json.dumps(config).encode())
        await _fill(js, subject)
