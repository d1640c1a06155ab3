"""Signing in to the console."""

from tests.rig.browser import console_of


async def test_the_token_is_kept_for_the_tab_and_sent_only_as_a_header(browser, bridge):
    async with console_of(browser, bridge) as console:
        page = console.page
        for token, reason in (("wrong", "not valid"), ("agent", "needs an operator's role")):
            await console.sign_in(token)
            await console.shows(reason)
        await console.sign_in("root")
        await console.shows("Overview")
        await page.reload()
        await console.shows("Tool health")
        assert await page.context.storage_state() == {"cookies": [], "origins": []}
        asked = [each for each in console.requests if "/admin/" in each.url]
        assert {each.headers["authorization"] for each in asked} == {"Bearer root"}
        assert not any("root" in each.url for each in console.requests)
        await console.press("Sign out", page)
        await page.reload()
        await console.shows("Sign in")
