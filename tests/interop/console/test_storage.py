"""The page of the stores, and `toolbus storage`, as a small disk fills and its broker goes."""

from playwright.async_api import expect

from tests.rig.browser import console_of
from tests.rig.setups.small_disk import LARGE, flood, small_bus


async def test_it_names_who_fills_a_store_and_says_when_its_figures_are_old(browser, tmp_path):
    async with small_bus(tmp_path) as (rig, bridge), console_of(browser, bridge) as console:
        console.expected_errors.append("status of 503")
        await console.go("Storage")
        unknown, keys = (console.main.get_by_label(e, exact=True) for e in ("unknown", "keys"))
        await expect(unknown).to_contain_text("Has room")
        await flood(bridge, 120, at_once=1, take="x" * (LARGE // 10), end="unknown")
        for text in ("Refusing some", "flood by anonymous", "not idempotent are refused"):
            await expect(unknown).to_contain_text(text)
        await expect(keys).to_contain_text("Has room")
        link = unknown.get_by_role("link", name="replay or drop dead letters")
        await expect(link).to_have_attribute("href", "#/dead")
        health = (await bridge.get("/admin/overview")).json()["health"]
        assert (health["tools_callable"], health["tools_registered"]) == (2, 3)
        status, said, _ = await rig.run("storage", "--url", bridge.base)
        assert status == 0 and "unknown refusing" in " ".join(said.split())
        assert "flood by anonymous" in said and "`toolbus dead list`" in said

        rig.broker.kill()
        await console.shows("The broker could not be read", "These figures are from")
        await expect(console.main).not_to_contain_text("Has room")
        status, said, error = await rig.run("storage", "--url", bridge.base)
        assert (status, "could not be read" in error, " ok " in said) == (1, True, False)
