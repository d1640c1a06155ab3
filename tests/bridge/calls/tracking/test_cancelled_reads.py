"""A read has no record in the ledger, so only its worker knows that it has started."""

from tests.rig import error_kind, info, wait_for
from tests.rig.clients import http_client


async def test_a_cancelled_read_keeps_its_attempt(rig):
    rig.config("[tools.read]\nidempotent = true")
    rig.worker("scripted.py", env={"TOOLS": "read"})
    bridge = await rig.bridge().offers("read")
    calling = bridge.begin("read", {"tag": "a", "script": {"read": ["sleep 60"]}})
    await wait_for(lambda: rig.journal(event="start"))
    [call] = (await bridge.get("/admin/calls?tool=read")).json()["live"]
    async with http_client(base_url=bridge.base) as http:
        (await http.post(f"/admin/calls/{call['id']}/cancel")).raise_for_status()
    result = await calling
    assert (error_kind(result), info(result)["attempts"]) == ("cancelled", 1)
    shown = (await bridge.get(f"/admin/calls/{call['id']}")).json()
    assert shown["state"] == "cancelled"
    assert any(each["text"].startswith("Attempt 1") for each in shown["timeline"])
    [record] = (await bridge.get("/admin/audit?kind=call")).json()["records"]
    assert record["attempts"][0]["worker"]
