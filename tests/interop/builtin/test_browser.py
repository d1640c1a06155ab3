"""`browser_navigate` in a real Chromium. Pages name only servers that a test has started."""

import asyncio
import contextlib
import gzip
import itertools
import socket

import psutil
import pytest

from tests.rig import error_kind, program, text, wait_for
from tests.rig.services.authority import LOOPBACK, Authority
from tests.rig.services.site import Site
from toolbus import PermissionDeniedError, ToolError
from toolbus_workers.builtin.web.browsing import Browser
from toolbus_workers.builtin.web.chromium import Chromium
from toolbus_workers.builtin.web.guard import web_url

# The ways out that a page has.
PRYING = """
<link rel=preconnect href=http://HOST><link rel=prefetch href=http://HOST/prefetch>
<link rel=stylesheet href=http://HOST/style><script src=http://HOST/script></script>
<img src=http://HOST/image><img src=/bounce><iframe src=http://HOST/frame></iframe>
<p id=report></p>
<script>
const ended = (it, ...events) => new Promise(end => events.map(e => it.addEventListener(e, end)));
const script = code => URL.createObjectURL(new Blob([code]));
const pry = "fetch('http://HOST/worker').catch(() => {})";
const rtc = new RTCPeerConnection({iceServers: [
  {urls: "stun:UDP"},
  {urls: ["turn:UDP", "turn:HOST?transport=tcp"], username: "a", credential: "b"}
]});
rtc.createDataChannel("a");
rtc.setLocalDescription();
navigator.sendBeacon("http://HOST/beacon");
open("http://HOST/window");
Promise.allSettled([
  fetch("http://HOST/fetch"),
  ended(new WebSocket("ws://HOST/socket"), "close"),
  ended(new EventSource("http://HOST/events"), "error"),
  ended(new Worker(script(pry + ".then(() => postMessage(1))")), "message"),
  navigator.serviceWorker.register("/service.js").then(() => navigator.serviceWorker.ready),
  new WebTransport("https://UDP/").ready,
]).then(all => report.textContent = `Tried ${all.length}`);
</script>
"""


@pytest.fixture(scope="module")
def site():
    with Site() as site:
        yield site


@pytest.fixture(scope="module")
def private():
    with Site() as site:
        yield site


@pytest.fixture(scope="module")
async def visit(module_rig, site, private):
    program("chromium")
    module_rig.config(f"""
        [builtin.web]
        allow = ["{site.host}"]
        max_bytes = 10_000
        browser_max_bytes = 1_000_000
        chromium_sandbox = false  # Containers often cannot give it one.

        [tools.browser_navigate]
        risk = 1
        retries = 0
    """)
    env = {"http_proxy": private.url, "all_proxy": private.url, "no_proxy": "*"}
    module_rig.start("worker", "builtin", *module_rig.options, env=env)
    bridge = await module_rig.bridge().offers("http_get", "browser_navigate")
    return lambda url, **more: bridge.call("browser_navigate", {"url": url, **more})


async def test_both_tools_pass_lint(visit, module_rig):
    status, out, _ = await module_rig.run("lint", "builtin", "--config", "toolbus.toml")
    assert status == 0 and "Tools: 2. Errors: 0." in out, out


async def test_a_page_is_read_as_displayed_and_leaves_nothing_behind(visit, site):
    site.page("/stock", "库存 7", content_type="text/plain")
    page = """<title>Shop</title><h1 id=stock></h1><p hidden>Unseen</p><div id=part>slotted</div>
        <p id=state></p><script>
        fetch("/stock").then(r => r.text()).then(t => stock.textContent = t);
        part.attachShadow({mode: "open"}).innerHTML = "Shadow <slot></slot>";
        state.textContent = `Kept: ${document.cookie}/${localStorage.seen}`;
        document.cookie = "seen=1; max-age=999"; localStorage.seen = 1;
        </script>"""
    url = site.page("/shop", page)
    expected = f"URL: {url}\nTitle: Shop\n\n# 库存 7\n\nShadow slotted\n\nKept: /undefined"
    assert text(await visit(url)) == expected
    assert text(await visit(site.page("/go", "<script>location = '/shop'</script>"))) == expected


async def test_a_page_cannot_reach_a_refused_server(visit, site, private):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        site.redirect("/bounce", private.url)
        service = f"oninstall = e => e.waitUntil(fetch('{private.url}').catch(() => {{}}))"
        site.page("/service.js", service, content_type="text/javascript")
        page = PRYING.replace("HOST", private.host)
        page = page.replace("UDP", f"127.0.0.1:{udp.getsockname()[1]}")
        shown = text(await visit(site.page("/prying", page), wait_seconds=3))
        assert "Tried 6" in shown
        assert f"refused hosts that are not public, such as {private.host}" in shown
        assert private.connections == 0
        with pytest.raises(BlockingIOError):
            udp.recv(1)


async def test_the_tab_cannot_go_to_a_refused_server_or_a_file(visit, site, private, tmp_path):
    (file := tmp_path / "secret.html").write_text("Swordfish")
    for url in (
        private.url,
        site.redirect("/away", private.url),
        site.page("/sent", f"<script>location = '{private.url}'</script>"),
        file.as_uri(),
        site.redirect("/file", file.as_uri()),
    ):
        result = await visit(url)
        assert error_kind(result) == "permission", (url, text(result))
    page = f"Here<iframe src={file.as_uri()}></iframe><script>location = '{file.as_uri()}'</script>"
    assert text(await visit(site.page("/framed", page))).endswith("\n\nHere")
    assert private.connections == 0


async def test_errors(visit, site):
    assert "answered HTTP 404.\n\nNo such page" in text(await visit(f"{site.url}/missing"))
    assert error_kind(await visit(site.page("/busy", status=429, retry_after="0"))) == "rate_limit"
    download = site.page("/zip", "PK", content_type="application/zip")
    assert "is a download" in text(await visit(download))


async def test_limits_on_size(visit, site):
    grown = site.page("/grown", "<body><script>document.body.append('a'.repeat(1e6))</script>")
    assert "Only the page's first 10000 bytes were read" in text(await visit(grown))
    bomb = site.page("/bomb", gzip.compress(b" " * 5_000_000), content_encoding="gzip")
    assert "loads more than 1000000 bytes" in text(await visit(bomb))
    endless = site.page("/endless", itertools.repeat(b" " * 10_000))
    worker = f"fetch('{endless}').then(r => r.text())"
    site.page("/worker.js", worker, content_type="text/javascript")
    greedy = site.page("/greedy", "<script>new Worker('/worker.js')</script>")
    assert "loads more than 1000000 bytes" in text(await visit(greedy, wait_seconds=20))


class OneSite:
    """A guard that looks up no name, and notes what it refuses."""

    def __init__(self, site):
        self.site, self.refused = site, []

    async def addresses(self, host, port):
        if f"{host}:{port}" == self.site.host:
            return [host]
        self.refused.append(host)
        raise PermissionDeniedError

    def visit(self, url, wait_seconds=0):
        browser = Browser(Chromium(program("chromium"), sandbox=False), self, 10**6, 10**6)
        return asyncio.ensure_future(browser.visit(web_url(url), wait_seconds))


async def test_the_browser_tells_nobody_about_a_form(site):
    guard = OneSite(site)
    await guard.visit(site.page("/form", "<form><input name=email><input type=password>"), 1)
    assert guard.refused == []


async def test_certificates_are_checked(tmp_path):
    with Site(Authority(tmp_path).issue("site", LOOPBACK)) as untrusted:
        with pytest.raises(ToolError, match="ERR_CERT_AUTHORITY_INVALID"):
            await OneSite(untrusted).visit(untrusted.url)
        assert untrusted.requests == []


@pytest.mark.parametrize("processes", [1, 3, None], ids=["driver", "launch", "busy page"])
async def test_a_stopped_call_leaves_no_process(site, processes):
    me = psutil.Process()
    before = set(me.children(recursive=True))
    seen = set()

    def running():
        seen.update(set(me.children(recursive=True)) - before)
        alive = []
        for process in seen:
            with contextlib.suppress(psutil.NoSuchProcess):
                alive += [process] if process.status() != psutil.STATUS_ZOMBIE else []
        return alive

    call = OneSite(site).visit(site.page("/spin", "<script>for (;;);</script>"))
    await wait_for(lambda: len(running()) >= processes if processes else site.asked("/spin"))
    assert running()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    await wait_for(lambda: not running(), seconds=10)
