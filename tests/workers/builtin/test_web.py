"""`http_get` and the guard. Only servers that a test has started are ever connected to."""

import asyncio
import gzip
import itertools
import os
import socket
import sys
import time
from email.utils import formatdate
from ipaddress import ip_address

import psutil
import pytest
from cryptography import x509

from tests.rig import error_kind, info, text, wait_for
from tests.rig.services.authority import Authority
from tests.rig.services.site import Site
from toolbus import PermissionDeniedError, RateLimitError, ToolError, TransientError
from toolbus.model.errors import SetupError
from toolbus_workers import Section
from toolbus_workers.builtin import web
from toolbus_workers.builtin.web.addresses import Allowance, is_public
from toolbus_workers.builtin.web.converter import convert
from toolbus_workers.builtin.web.fetching import Fetcher
from toolbus_workers.builtin.web.guard import Guard, web_url
from toolbus_workers.builtin.web.pages import LONGEST_PAUSE, Page, excerpt
from toolbus_workers.sources.python.toolset import tools_of

PUBLIC = """
    1.1.1.1 93.184.215.14 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255
    2606:4700::1111 2001:4860::8888 ::ffff:1.1.1.1 64:ff9b::1.1.1.1 2002:101:101::1
"""
NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.255.0.9 168.63.129.16
    169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1
    198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::127.0.0.1 ::1.1.1.1 ::ffff:127.0.0.1 ::ffff:169.254.0.1 ::ffff:0:10.0.0.1
    64:ff9b::10.0.0.1 64:ff9b:1::1.1.1.1 2002:7f00:1:: 2002:c0a8:101::1 2001:0:101:101::1
    100::1 2001:db8::1 3fff::1 fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0 fec0::1 ff0e::1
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
def fetch(site):
    fetcher = Fetcher(Guard([Allowance.read(site.host)]), 10_000)
    return lambda url: fetcher.get(web_url(url))


@pytest.fixture(scope="module")
async def get(module_rig, site, private):
    module_rig.config(f"""
        builtin.web = {{ allow = ["{site.host}"], max_bytes = 10000, browser = false }}
        tools.http_get = {{ risk = 1, backoff = "10ms" }}
    """)
    proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY", "ALL_PROXY"), private.url)
    env = proxies | {"no_proxy": "", "NO_PROXY": ""}
    module_rig.start("worker", "builtin", *module_rig.options, env=env)
    bridge = await module_rig.bridge().offers("http_get")
    return lambda url, meta=None, **more: bridge.call("http_get", {"url": url, **more}, meta)


@pytest.fixture
def lookups(monkeypatch):
    """A name server that says 127.0.0.1 for every name, and this list of what it was asked."""
    asked, real = [], socket.getaddrinfo

    def look_up(host, *args, **kwargs):
        asked.append(host)
        if host == "missing.test":
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return real("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return asked


def offered(folder, **table):
    section = Section.read(table, web.KEYS, where="[builtin.web]", folder=folder)
    return len(tools_of(web.toolset(section)))


def test_address_classes():
    assert [each for each in PUBLIC.split() if not is_public(ip_address(each))] == []
    assert [each for each in NOT_PUBLIC.split() if is_public(ip_address(each))] == []


@pytest.mark.parametrize(
    ("entry", "inside", "outside"),
    [
        ("10.0.0.1", ("a", "10.0.0.1", 81), ("10.0.0.1", "10.0.0.2", 81)),
        ("10.0.0.1:80", ("a", "10.0.0.1", 80), ("a", "10.0.0.1", 81)),
        ("10.1.0.0/16:443", ("a", "10.1.9.9", 443), ("a", "10.2.0.0", 443)),
        ("[::1]:80", ("a", "::1", 80), ("a", "0.0.0.1", 80)),
        ("fd00::/8", ("a", "fd12::1", 80), ("a", "fc00::1", 80)),
        ("Wiki.Corp", ("wiki.corp.", "10.0.0.1", 80), ("my.wiki.corp", "10.0.0.1", 80)),
        ("wiki:80", ("wiki", "10.0.0.1", 80), ("wiki.example", "10.0.0.1", 80)),
    ],
)
def test_what_an_allowance_covers(entry, inside, outside):
    covers = Allowance.read(entry).covers
    answers = [covers(host, ip_address(found), port) for host, found, port in (inside, outside)]
    assert answers == [True, False]


def test_root_gets_a_browser_without_its_sandbox_only_by_asking(tmp_path, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 0)
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert offered(tmp_path) == 1
    assert offered(tmp_path, chromium_sandbox=False) == 2
    with pytest.raises(SetupError, match="no sandbox as root"):
        offered(tmp_path, browser=True)


def test_mistakes_in_the_section(tmp_path):
    for entry in ("", "*.corp", "http://wiki", "10.0.0.1/8", "10.0.0", "wiki:0", "wiki:70000", 80):
        with pytest.raises(SetupError, match="allow must be names, addresses or networks"):
            offered(tmp_path, allow=[entry])
    with pytest.raises(SetupError, match="bin/chrome was not found"):
        offered(tmp_path, chromium="bin/chrome")


def test_without_the_extra_only_http_get_is_offered(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "playwright", None)
    assert offered(tmp_path) == 1
    assert "browser_navigate is not offered, because Playwright is missing" in caplog.text
    with pytest.raises(SetupError, match=r"toolbus\[browser\]"):
        offered(tmp_path, browser=True)


def test_urls_that_are_not_for_the_web():
    for url in ("file:///page", "FILE:page", "ftp://a/", "data:,a", "view-source:http://a/"):
        with pytest.raises(PermissionDeniedError):
            web_url(url)
    for url in ("a.test/b", "a.test:80/b", "http://", "http://a:0", "http://a:99999", "http://[a]"):
        with pytest.raises(ToolError, match="Give a whole URL"):
            web_url(url)
    with pytest.raises(ToolError, match="does not log in"):
        web_url("http://me:secret@a.test/")
    assert web_url(" HTTP://例.test/a b\n") == "http://xn--fsq.test/a%20b"


async def test_a_page_is_read_in_parts(get, site):
    site.page("/docs/a", "<title>A</title><script>x()</script><h1>手册</h1><a href=b>Next</a>")
    url = site.redirect("/a", "docs/a")
    head = f"URL: {site.url}/docs/a\nTitle: A\n\n"
    first, rest = await asyncio.gather(get(url, max_chars=4), get(url, offset=4))
    assert text(first).startswith(f"{head}# 手册\n\n[Cut at character 4 of ")
    assert text(first).endswith("Call again with offset=4 for the rest.]")
    assert text(rest) == f"{head}\n\n[Next]({site.url}/docs/b)"


async def test_a_refused_server_sees_no_connection_even_as_a_proxy(get, site, private):
    hosts = ("127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]")
    urls = [f"http://{host}:{private.port}/" for host in hosts]
    for url in [*urls, site.redirect("/1", site.redirect("/2", private.url))]:
        result = await get(url)
        assert error_kind(result) == "permission", url
        assert f"Allowed: public addresses, {site.host}" in text(result)
    assert site.asked("/2")
    assert private.connections == 0


async def test_error_kinds(get, site):
    missing = await get(f"{site.url}/missing")
    assert missing["isError"] and "error" not in info(missing)
    assert text(missing).endswith("answered HTTP 404.\n\nNo such page")
    down = await get(site.page("/down", status=503))
    assert (error_kind(down), info(down)["attempts"]) == ("transient", 2)
    assert error_kind(await get(site.page("/busy", status=429, retry_after="0"))) == "rate_limit"


async def test_one_sites_rate_limit_holds_up_no_other_call(get, site):
    # The call has no time to wait that long, so it ends at once.
    hurried = {"toolbus/deadline-seconds": 15}
    busy = site.page("/too-busy", status=429, retry_after="20")
    assert error_kind(await get(busy, hurried)) == "rate_limit"
    other = await get(site.page("/other", "Fine"), hurried)
    assert "Fine" in text(other)


async def test_a_site_cannot_pause_the_tool_for_long():
    tomorrow = formatdate(time.time() + 86400, usegmt=True)
    for header, pause in {
        "3": 3,
        "9999": LONGEST_PAUSE,
        tomorrow: LONGEST_PAUSE,
        "?": None,
    }.items():
        with pytest.raises(RateLimitError) as raised:
            await excerpt(Page("", 429, b"", "", None, header, False), 0, 1)
        assert raised.value.retry_after == pause


async def test_size_is_limited_after_decompression(get, site):
    bomb = itertools.repeat(gzip.compress(b"a" * 2**22))
    result = await get(site.page("/bomb", bomb, content_type="text/plain", content_encoding="gzip"))
    assert f"\n{'a' * 10_000}\n\n[Only the page's first 10000 bytes were read." in text(result)


async def test_redirects(fetch, site):
    end = site.page("/end", "Done")
    endless = itertools.repeat(b"a" * 1000)
    assert (await fetch(site.page("/long", endless, 302, location=end))).body == b"Done"
    with pytest.raises(ToolError, match="redirects more than 10 times"):
        await fetch(site.redirect("/loop", "/loop"))
    with pytest.raises(PermissionDeniedError, match="only http"):
        await fetch(site.redirect("/ftp", f"ftp://{site.host}/"))


async def test_cookies_last_only_through_one_call(fetch, site):
    url = site.page("/account")
    await fetch(site.redirect("/login", url, set_cookie="id=1"))
    await fetch(url)
    assert [headers["Cookie"] for headers in site.asked("/account")] == ["id=1", None]


async def test_a_name_is_resolved_once_and_tls_checks_that_name(lookups, tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.path))
    with Site(authority.issue("site", x509.DNSName("site.test"))) as site:
        get = Fetcher(Guard([Allowance.read(site.host)]), 1000).get
        site.page("/", "Hello")
        assert (await get(web_url(f"https://site.test:{site.port}/"))).body == b"Hello"
        assert lookups == ["site.test"]
        assert site.asked("/")[0]["Host"] == f"site.test:{site.port}"
        with pytest.raises(ToolError, match=r"certificate of other\.test is not trusted"):
            await get(web_url(f"https://other.test:{site.port}/"))
        with pytest.raises(ToolError, match=r"no host named missing\.test"):
            await get(web_url(f"https://missing.test:{site.port}/"))


async def test_answers_that_cannot_be_read(fetch, site):
    for advice, headers in {
        "only HTML and text": {"content_type": "image/png"},
        "cannot be read": {"content_encoding": "gzip"},
        "more than once": {"content_encoding": "gzip, gzip"},
        "binary file": {"content_type": "application/octet-stream"},
    }.items():
        with pytest.raises(ToolError, match=advice):
            await excerpt(await fetch(site.page("/odd", b"\x01\0\0\0", **headers)), 0, 100)
    with pytest.raises(TransientError):
        await fetch(site.page("/short", "a", content_length="2"))


async def test_a_stopped_call_hangs_up(fetch, site):
    def drip():
        while not site.abandoned.wait(0.02):
            yield b"a"

    site.abandoned.clear()
    call = asyncio.ensure_future(fetch(site.page("/drip", drip())))
    await wait_for(lambda: site.asked("/drip"))
    call.cancel()
    await wait_for(site.abandoned.is_set)


async def long_conversion():
    before = set(psutil.Process().children())
    page = Page("", 200, b"<p>a</p>" * 2_000_000, "text/html", None, None, False)
    call = asyncio.ensure_future(excerpt(page, 0, 1))
    (child,) = await wait_for(lambda: set(psutil.Process().children()) - before)
    return call, child


async def test_a_stopped_call_ends_its_conversion():
    call, child = await long_conversion()
    call.cancel()
    await wait_for(lambda: not child.is_running(), seconds=5)


async def test_a_signal_for_the_worker_is_not_blamed_on_the_page():
    call, child = await long_conversion()
    gets_ctrl_c = os.getpgid(child.pid) == os.getpgid(0)
    child.terminate()  # As systemd does to each process of a service.
    with pytest.raises(TransientError, match="was stopped"):
        await call
    assert not gets_ctrl_c


@pytest.mark.parametrize(
    ("body", "media_type", "charset", "expected"),
    [
        (b'{"a_b": "<b>"}', "application/json", None, '{"a_b": "<b>"}'),
        ("<meta charset=gb2312>朱镕基".encode("gbk"), "text/html", None, "朱镕基"),
        ("“é”".encode("cp1252"), "text/plain", "iso-8859-1", "“é”"),
        ("é".encode("utf-16"), "text/plain", None, "é"),
        ("é".encode(), "text/plain", "zlib", "é"),
        ("Größe: 5 €".encode("cp1252"), "text/html", None, "Größe: 5 €"),
        ("<p>中文中".encode()[:-1], "text/html", None, "中文\ufffd"),
        ('"<meta charset=gbk>é"'.encode(), "application/json", None, '"<meta charset=gbk>é"'),
        (
            "<?xml version='1.0' encoding='koi8-r'?><a>щи</a>".encode("koi8-r"),
            "application/rss+xml",
            None,
            "<?xml version='1.0' encoding='koi8-r'?><a>щи</a>",
        ),
        (b"<video><source src=v>Film</video>", "text/html", None, "[Film](http://a.test/v)"),
        (
            b"<table><tr><td colspan=2>a<td colspan=x>b<tr><td>1<td>2|<td>3</table>",
            "text/html",
            None,
            "| a |  | b |\n| --- | --- | --- |\n| 1 | 2\\| | 3 |",
        ),
        (b"<!DOCTYPE html><p>updated_at", "", None, "updated_at"),
        (b"<base href=/x/><a href=y>Y</a>", "text/html", None, "[Y](http://a.test/x/y)"),
        (b"<a href=javascript:x>Y</a><img alt=Z src=data:,a>", "text/html", None, "Y![Z](<>)"),
        (b"<table><tr><td>a</td></tr></table>", "text/html", None, "| a |\n| --- |"),
        (
            b"<table><thead><tr><th>a<th>b<tbody><tr><td>1<td><b>2</b><tr><td>3<td>4</table>",
            "text/html",
            None,
            "| a | b |\n| --- | --- |\n| 1 | **2** |\n| 3 | 4 |",
        ),
        (
            b"<ol><li>a<ul><li>b<li>c</ul><li>d</ol>",
            "text/html",
            None,
            "1. a\n   - b\n   - c\n2. d",
        ),
        (b"<div>" * 1000 + b"Deep", "text/html", None, "Deep"),
    ],
    ids=itertools.count(),
)
def test_bodies_become_text(body, media_type, charset, expected):
    assert convert(body, "http://a.test/", media_type, charset)[1] == expected


def markdown(html, media_type="text/html"):
    return convert(html.encode(), "http://a.test/", media_type, None)[1]


@pytest.mark.parametrize("tag", ['script src="a>.js"', "title", "iframe ", "style", "textarea"])
def test_any_xhtml_element_may_close_itself(tag):
    page = f"<html><body><{tag}/><p>a&eacute;<br/>b</p></body></html>"
    assert markdown(page, "application/xhtml+xml") == markdown("<p>aé<br>b")


def test_what_a_page_offers_in_place_of_frames_is_read():
    page = "<frameset><frame src=a><NOFRAMES><body><a href=b>B</a></body></NOFRAMES></frameset>"
    assert markdown(page) == "[B](http://a.test/b)"


@pytest.mark.parametrize("media_type", ["text/plain", "text/markdown", "text/javascript", ""])
def test_text_that_quotes_a_charset_does_not_declare_it(media_type):
    quote = '<meta charset="iso-8859-1"> café'
    assert markdown(quote, media_type) == quote


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("<td>a<tr><td>b<td>c", ["| a |  |", "| b | c |"]),
        ("<td rowspan=1>a<td>b", ["| a | b |"]),
        ("<td rowspan=2 colspan=2>a<td>b<tr><td>c", ["| a |  | b |", "|  |  | c |"]),
        ("<td rowspan=0>a<td>b<tr><td>c", ["| a | b |", "|  | c |"]),
        ("<th rowspan=2>a<th>b<tbody><td>c<td>d", ["| a | b |", "| c | d |"]),
        ("<td colspan=100%>a<tr><td>b<td>c", ["| a |  |", "| b | c |"]),
    ],
)
def test_every_table_becomes_markdown(rows, expected):
    head, _, *body = markdown(f"<table>{rows}</table>").splitlines()
    assert [head, *body] == expected


@pytest.mark.parametrize(
    "around",
    [
        "<table><td>a<tr><td>b<td>",
        "<ul><li>a" * 9,
        "<blockquote>a" * 30,
        "<ol><li><blockquote>" * 99,
    ],
    ids=["table", "lists", "quotes", "both"],
)
def test_neither_markup_nor_what_it_hides_reaches_the_model(around):
    hiding = """<!-- secret --><input type=hidden value=secret><noembed>secret</noembed>
        <a href=javascript:secret onclick=secret style=top:secret>Shown</a>
        <object data=data:,secret></object><form action=javascript:secret></form>"""
    result = markdown(around + hiding)
    assert "Shown" in result and "secret" not in result and "<" not in result
