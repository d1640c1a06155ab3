"""A page in a real browser is an MCP client, and nothing more."""

import pytest

from tests.rig import ROOT
from tests.rig.browser import chromium
from tests.rig.clients import ACCEPT, bearer, modern
from tests.rig.services.issuer import Issuer
from tests.rig.services.site import Site

TOKEN = "a-token-for-the-page-under-test"
FETCH = """async ([url, method, headers, body]) => {
    try {
        const got = await fetch(url, { method, headers, body: body && JSON.stringify(body) });
        const text = await got.text();
        return { status: got.status, headers: Object.fromEntries(got.headers), text };
    } catch {
        return "blocked";
    }
}"""


@pytest.fixture(scope="module")
async def fetch(module_rig):
    with Issuer() as issuer, Site() as site:
        caller = f'[callers.page]\ntokens = ["{TOKEN}"]\nroles = ["operator"]\n'
        module_rig.config(caller + issuer.toml)
        module_rig.worker(ROOT / "tests/interop/fixtures/client_tools.py")
        bridge = await module_rig.bridge(token=TOKEN).offers("greet")
        async with chromium() as browser:
            page = await browser.new_page()
            await page.goto(site.page("/", "<p>An inspector</p>"))

            def fetch(path, method="GET", headers=None, body=None):
                return page.evaluate(FETCH, [bridge.base + path, method, headers or {}, body])

            yield fetch


async def test_a_page_learns_where_to_sign_in(fetch):
    refused = await fetch("/mcp", "POST", *modern("tools/list", {}))
    assert refused["status"] == 401
    assert "resource_metadata=" in refused["headers"]["www-authenticate"]
    path, version = "/.well-known/oauth-protected-resource/mcp", "2025-11-25"
    metadata = await fetch(path, headers={"MCP-Protocol-Version": version})
    assert "authorization_servers" in metadata["text"]


async def test_a_page_calls_in_both_eras(fetch):
    params = {"name": "greet", "arguments": {"name": "Ada"}}
    headers, body = modern("tools/call", params)
    assert "Hello, Ada!" in (await fetch("/mcp", "POST", headers | bearer(TOKEN), body))["text"]

    headers, request = ACCEPT | bearer(TOKEN), {"jsonrpc": "2.0", "id": 1}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    hello["clientInfo"] = {"name": "page", "version": "1"}
    began = await fetch(
        "/mcp", "POST", headers, request | {"method": "initialize", "params": hello}
    )
    headers["Mcp-Session-Id"] = began["headers"]["mcp-session-id"]
    call = request | {"method": "tools/call", "params": params}
    assert "Hello, Ada!" in (await fetch("/mcp", "POST", headers, call))["text"]
    assert (await fetch("/mcp", "DELETE", headers))["status"] == 405


@pytest.mark.parametrize("path", ["/admin/tools", "/ui/", "/ui/session", "/healthz"])
async def test_a_page_reads_nothing_else(fetch, path):
    assert [await fetch(path), await fetch(path, headers=bearer(TOKEN))] == ["blocked"] * 2
