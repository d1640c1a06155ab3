"""A bus on a small disk, and floods to fill it with."""

import asyncio
import contextlib
from collections import Counter

from tests.rig import error_kind, info, text
from tests.rig.clients import http_client
from tests.rig.setups.limited import limited_rig

KEY = "toolbus/idempotency-key"
LARGE = 100_000


@contextlib.asynccontextmanager
async def small_bus(folder, program="nats-server", config="", disk="20MB", toml=""):
    async with limited_rig(folder, program, config, f"max_file_store: {disk}") as rig:
        rig.config(toml)
        rig.worker("sizes/bulky_tools.py")
        yield rig, await rig.bridge().offers("flood", "other", "look")


async def flood(bridge, count, at_once=8, tool="flood", keyed=False, **arguments):
    """Each call's result, by its tag."""
    slots = asyncio.Semaphore(at_once)

    async def call(tag):
        async with slots:
            meta = {KEY: tag} if keyed else {}
            return tag, await bridge.call(tool, {"tag": tag, **arguments}, meta)

    return dict(await asyncio.gather(*(call(f"{tool}{number}") for number in range(count))))


def kinds(results):
    return Counter(error_kind(each) if each["isError"] else "ok" for each in results.values())


def refused(rig, results, cause):
    """The tags of the calls that found no room, none of which has run."""
    tags = {tag for tag, each in results.items() if "no room left" in text(each)}
    for tag in tags:
        assert cause in text(results[tag]) and "did not run" in text(results[tag])
        assert info(results[tag])["error"]["retry_after"] > 0
    assert tags and not tags & {each["tag"] for each in rig.journal()}
    return tags


async def others_are_served(bridge):
    for tool in ("other", "look"):
        assert text(await bridge.call(tool, {"tag": "t"})) == "t"


async def act(bridge, method, path):
    async with http_client() as http:
        response = await http.request(method, f"{bridge.base}/admin/{path}")
    assert response.is_success, response.text


async def audit(bridge, **query):
    query = "&".join(f"{name}={value}" for name, value in query.items())
    return (await bridge.get(f"/admin/audit?limit=1000&{query}")).json()["records"]


async def disk_alerts(bridge):
    alerts = (await bridge.get("/admin/overview")).json()["alerts"]
    return [each for each in alerts if each["name"] == "disk-filling"]
