"""`web_search` against stand-ins for its services, and `kb_search` on real folders."""

import asyncio
import errno
import os
import random
import shutil
import time
from email.utils import formatdate
from pathlib import Path, PurePath
from unittest.mock import AsyncMock

import httpx2
import pytest

from tests.rig import error_kind, expect_traceback, info, text
from tests.rig.services import search_services
from toolbus import RateLimitError, ToolError, TransientError
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_workers import builtin
from toolbus_workers.builtin import search
from toolbus_workers.builtin.search import folder, knowledge, passages, services, watcher
from toolbus_workers.sources.python.toolset import tools_of

PAGES = [
    ("Refund law", "https://example.org/law", "Q&A: a refund isn't <optional>."),
    ("Refund forms", "https://example.org/forms", "退款表格"),
]
HITS = [{"title": title, "url": url, "snippet": said, "line": None} for title, url, said in PAGES]
POLICY = "# Shipping\n\nParcels leave daily.\n\n# Refunds\n\nWe refund within 30 days.\n"


@pytest.fixture(autouse=True)
def no_real_brave(monkeypatch):
    monkeypatch.setattr(search, "BRAVE_URL", "")


@pytest.fixture(scope="module")
def stand_ins():
    with search_services.Searxng(PAGES) as searxng, search_services.Brave(PAGES) as brave:
        yield searxng, brave


@pytest.fixture
def searxng(stand_ins):
    yield stand_ins[0]
    stand_ins[0].recover()


@pytest.fixture
def brave(stand_ins):
    yield stand_ins[1]
    stand_ins[1].recover()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture(scope="module")
async def bridge(module_rig, stand_ins):
    write(module_rig.folder / "kb/shop/policy.md", POLICY)
    write(module_rig.folder / "kb/常见 问题.txt", "你好\n\n# 售后\n我们在三十天内办理退款。\n")
    url = stand_ins[0].url.replace("//", "//ada:hunter2-hunter2@")
    module_rig.config(
        f'[builtin.search]\nsearxng_url = "{url}"\nfolder = "kb"\n'
        '[tools.web_search]\nfallback = ["kb_search"]\nretries = 0\nbreaker_failures = 0\n'
    )
    module_rig.start("worker", "builtin", *module_rig.options)
    return await module_rig.bridge().offers("web_search", "kb_search")


async def hits(bridge, tool, query):
    return (await bridge.call(tool, {"query": query}))["structuredContent"]["hits"]


async def test_searxng_through_the_bus(bridge, searxng):
    assert await hits(bridge, "web_search", "refund") == HITS
    assert searxng.asked[-1][1]["Authorization"].startswith("Basic ")
    assert await hits(bridge, "web_search", "zebra") == []
    cut = (await bridge.call("web_search", {"query": "refund", "limit": 1}))["structuredContent"]
    assert cut["hits"] == HITS[:1]
    assert "Raise limit" in cut["note"]
    for query in (" ", "a" * 401):
        assert error_kind(await bridge.call("web_search", {"query": query})) == "validation"


async def test_searxng_gets_the_query_as_text(bridge, searxng):
    query = "!!g refund\t:fr\u3000!images <3 !! a!=b &format=csv#退款"
    assert await hits(bridge, "web_search", query) == HITS
    assert searxng.commands == []
    sent = "'!!g' refund ':fr' '!images' '<3' '!!' a!=b &format=csv#退款"
    assert searxng.asked[-1][0] == {"q": sent, "format": "json"}


async def test_the_folder_through_the_bus(bridge, module_rig):
    path = module_rig.folder / "kb/shop/policy.md"
    passage = "# Refunds\n\nWe refund within 30 days."
    assert await hits(bridge, "kb_search", "refunded") == [
        {"title": "shop/policy.md", "url": path.as_uri(), "snippet": passage, "line": 5}
    ]
    (hit,) = await hits(bridge, "kb_search", "如何退款")
    assert (hit["title"], hit["line"]) == ("常见 问题.txt", 3)
    cut = await bridge.call("kb_search", {"query": "refunds parcels", "limit": 1})
    assert "more hits" in cut["structuredContent"]["note"]
    write(path.with_name("new.md"), "Zebras are welcome.")
    assert [hit["title"] for hit in await hits(bridge, "kb_search", "zebra")] == ["shop/new.md"]


async def test_the_web_falls_back_to_the_folder(bridge, searxng, module_rig):
    expect_traceback("toolbus_workers....MisconfiguredError: SearXNG ...")
    web, kb = map((await bridge.tools()).get, ("web_search", "kb_search"))
    assert (web["inputSchema"], web["outputSchema"]) == (kb["inputSchema"], kb["outputSchema"])
    silent = {"results": [], "unresponsive_engines": [["bing", "CAPTCHA"]]}
    for fault in [503], [403], [200, {}, "<html>"], [200, {}, silent], [429, {"Retry-After": "0"}]:
        searxng.fail(*fault)
        result = await bridge.call("web_search", {"query": "refund", "limit": 1})
        assert info(result)["served_by"] == "kb_search"
        assert result["structuredContent"]["hits"][0]["title"] == "shop/policy.md"
    logs = "".join(process.log for process in module_rig.processes)
    assert "search.formats" in logs
    assert "hunter2" not in logs


async def test_brave_through_the_bus(rig, brave):
    rig.config(f"{brave.toml}[tools.web_search]\nretries = 0\n")
    rig.start("worker", "builtin", *rig.options)
    bridge = await rig.bridge().offers("web_search")
    assert await hits(bridge, "web_search", "refund") == HITS
    assert brave.asked[-1][0]["operators"] == "false"
    assert await hits(bridge, "web_search", "zebra") == []
    brave.fail(429, {"Retry-After": "120"})
    result = await bridge.call("web_search", {"query": "refund"})
    assert error_kind(result) == "rate_limit", text(result)
    assert info(result)["error"]["retry_after"] == pytest.approx(120, abs=30)


def ask(brave, query="refund", key=search_services.Brave.key):
    return services.Brave(httpx2.URL(brave.url), key).search(query)


def quotas(limit, remaining):
    given = {"Limit": limit, "Remaining": remaining, "Reset": "1, 86400"}
    return {f"X-RateLimit-{name}": value for name, value in given.items()}


async def test_how_long_to_wait_after_a_429(brave):
    for headers, seconds in [
        ({}, None),
        ({"Retry-After": "nan"}, None),
        ({"Retry-After": formatdate(time.time() + 600, usegmt=True)}, pytest.approx(600, abs=60)),
        ({"Retry-After": formatdate(0, usegmt=True)}, 0),
        (quotas("1, 2000", "0, 5"), 1),
        (quotas("1, 2000", "0, 0"), 86400),
        (quotas("50, 0", "0, 0"), 1),
        (quotas("1, 2000", "0, 0") | {"Retry-After": "7"}, 7),
    ]:
        brave.fail(429, headers)
        with pytest.raises(RateLimitError) as raised:
            await ask(brave)
        assert raised.value.retry_after == seconds, headers


async def test_what_else_a_service_can_answer(brave, searxng, monkeypatch):
    with pytest.raises(ToolError, match="50 words"):
        await ask(brave, "a " * 51)
    with pytest.raises(services.MisconfiguredError, match=r"422\. Check brave_key"):
        await ask(brave, key="wrong")
    brave.fail(200, {"Content-Length": "100"}, "{")
    with pytest.raises(TransientError, match="did not answer"):
        await ask(brave)
    asked = len(searxng.asked)
    brave.fail(302, {"Location": searxng.url})
    with pytest.raises(services.MisconfiguredError, match="302"):
        await ask(brave)
    assert len(searxng.asked) == asked
    brave.recover()
    monkeypatch.setattr(services, "MAX_ANSWER", 100)
    with pytest.raises(services.MisconfiguredError, match="over 100 bytes"):
        await ask(brave)


@pytest.mark.parametrize("ending", ["/", "/search", "/search/?language=de"])
async def test_the_address_of_searxng_in_any_form(searxng, ending):
    assert len(await services.Searxng(httpx2.URL(searxng.url + ending)).search("refund")) == 2
    assert ("language" in searxng.asked[-1][0]) == ("language" in ending)


async def test_a_proxy_is_not_sent_a_password_in_the_clear(searxng, brave, monkeypatch):
    monkeypatch.setenv("http_proxy", str(httpx2.URL(brave.url).copy_with(path="/")))
    monkeypatch.setenv("no_proxy", "")
    url = httpx2.URL(searxng.url, username="ada", password="hunter2")
    assert len(await services.Searxng(url).search("refund")) == 2


def offered(tmp_path, toml):
    write(tmp_path / "toolbus.toml", toml)
    (toolset,) = builtin.toolsets(Config.load(tmp_path / "toolbus.toml"))
    return [tool.name for tool in tools_of(toolset)]


def test_a_tool_is_offered_only_with_its_keys(tmp_path, searxng, brave):
    assert offered(tmp_path, searxng.toml) == offered(tmp_path, brave.toml) == ["web_search"]
    assert offered(tmp_path, '[builtin.search]\nfolder = "."') == ["kb_search"]


@pytest.mark.parametrize("url", ["https://gateway.invalid", "http://localhost:1", "http://[::1]:1"])
def test_the_brave_key_may_go_over_tls_or_loopback(tmp_path, url):
    toml = f'[builtin.search]\nbrave_key = "key"\nbrave_url = "{url}"'
    assert offered(tmp_path, toml) == ["web_search"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("", "give searxng_url or brave_key"),
        ('folder = "missing"', "missing is not"),
        ('rescan = "1m"', "needs folder"),
        ('brave_url = "x"', "needs brave_key"),
        ('brave_key = "hunter2"\nbrave_url = "http://gateway.invalid"', "http:// on loopback"),
        ('brave_key = "hunter2"\nbrave_url = "http://127.0.0.1.invalid"', "http:// on loopback"),
        ('brave_key = "hunter2"\nbrave_url = "http://192.0.2.1/hunter2"', "http:// on loopback"),
        ('brave_key = ""', "must be an API key"),
        ('brave_key = "hunter2\\nx"', "on one line"),
        ('brave_key = "hunter2"\nsearxng_url = "x"', "one service"),
        ('searxng_url = "ada:hunter2@search"', "must be a URL"),
        ('searxng_url = ["http://ada:hunter2@search"]', "must be a URL"),
    ],
)
def test_a_mistake_names_the_fix_and_no_secret(tmp_path, settings, said):
    with pytest.raises(SetupError, match=said) as raised:
        offered(tmp_path, f"[builtin.search]\n{settings}")
    assert "hunter2" not in str(raised.value)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "kb").mkdir()
    return tmp_path / "kb"


@pytest.fixture
def kb(root):
    return knowledge.KnowledgeBase(root, rescan=3600)


@pytest.fixture
def reads(monkeypatch):
    names, text_of = [], folder.text_of
    monkeypatch.setattr(folder, "text_of", lambda r, p: names.append(str(p)) or text_of(r, p))
    return names


async def titles(kb, query="apple"):
    return sorted(hit.title for hit in await kb.search(query, 1000, AsyncMock()))


async def test_index_syntax_is_only_text(kb, root):
    write(root / "a.md", "apple")
    write(root / "b.md", "pear")
    for query in 'apple NOT pear"', "NEAR(apple pear", "terms:apple -pear*", "{x}: ^apple\0pear":
        assert await titles(kb, query) == ["a.md", "b.md"]
    assert await titles(kb, '"*()') == await titles(kb, "app*") == []


async def test_the_best_passage_comes_first_and_names_count(kb, root):
    for name, content in {"a": "apple", "b": "apple pie", "c": "pie", "Holidays": "Ask."}.items():
        write(root / f"{name}.md", content)
    assert (await kb.search("apple pie", 1, AsyncMock()))[0].title == "b.md"
    assert await titles(kb, "holiday") == ["Holidays.md"]


async def test_which_files_are_read(kb, root, caplog):
    await titles(kb)
    for name in ".env", ".git/config", "a.md~", "node_modules/a.md", "toolbus.toml", "mcp.json":
        write(root / name, "apple")
    write(root / "image.png", b"apple \0")
    write(root / "paper.pdf", b"%PDF-1.4 apple")
    write(root / "huge.log", "apple".ljust(folder.MAX_FILE + 1))
    os.mkfifo(root / "pipe")
    write(root / "README", "\ufeffapple\r\n")
    write(root / os.fsdecode(b"caf\xe9.txt"), b"caf\xe9 apple")
    write(root / "notepad.txt", "apple".encode("utf-16"))
    assert await titles(kb) == ["README", "caf\ufffd.txt", "notepad.txt"]
    assert "cannot read some characters of 'caf" in caplog.text
    assert "'huge.log': it has over" in caplog.text


async def test_nothing_comes_through_a_link(kb, root, tmp_path):
    write(tmp_path / "outside/a.md", "apple outside")
    write(root / "inner/a.md", "apple")
    (root / "file.md").symlink_to(tmp_path / "outside/a.md")
    (root / "folder").symlink_to(tmp_path / "outside")
    (root / "loop").symlink_to(root)
    assert await titles(kb) == ["inner/a.md"]
    shutil.rmtree(root / "inner")
    (root / "inner").symlink_to(tmp_path / "outside")
    assert await titles(kb) == []
    # As if the link came between the look at a file and its reading.
    for path in "file.md", "inner/a.md":
        with pytest.raises(OSError, match="symbolic links"):
            folder.text_of(root, PurePath(path))


async def test_the_root_can_be_a_link_that_moves_or_be_made_anew(tmp_path):
    link = tmp_path / "current"
    kb = knowledge.KnowledgeBase(link, rescan=3600)
    for name in "one", "two", "two":
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        write(tmp_path / name / f"{name}.md", "apple")
        link.unlink(missing_ok=True)
        link.symlink_to(name)
        assert await titles(kb) == [f"{name}.md"]
        write(link / "later.md", "apple")
        assert await titles(kb) == ["later.md", f"{name}.md"]
    link.unlink()
    with pytest.raises(TransientError, match="cannot be read"):
        await titles(kb)


async def test_a_search_looks_only_at_what_changed(kb, root, reads, monkeypatch):
    for number in range(30):
        write(root / f"{number % 3}/{number}.md", "apple")
    assert len(await titles(kb)) == len(reads) == 30
    looked, update = [], kb._update
    monkeypatch.setattr(kb, "_update", lambda path: looked.append(str(path)) or update(path))
    write(root / "0/0.md", "lemon")
    (root / "1/1.md").unlink()
    assert len(await titles(kb)) == 28
    assert await titles(kb, "lemon") == ["0/0.md"]
    assert (sorted(looked), reads[30:]) == (["0/0.md", "1/1.md"], ["0/0.md"])


async def test_a_rescan_finds_what_no_event_told_of(root, reads, monkeypatch):
    monkeypatch.setattr(watcher.Watcher, "changes", lambda _: set())
    monkeypatch.setattr(knowledge, "CLOCK_TICK", -1)
    kb = knowledge.KnowledgeBase(root, rescan=0)
    for name in "abc":
        write(root / name, "apple")
    await titles(kb)
    write(root / "a", "pear")
    (root / "b").unlink()
    assert await titles(kb) == ["c"]
    assert reads[3:] == ["a"]


async def test_more_changes_than_the_kernel_keeps(kb, root):
    await titles(kb)
    write(root / "a", "")
    write(root / "b", "")
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
        os.utime(root / "ab"[number % 2])
    write(root / "last.md", "apple")
    assert await titles(kb) == ["last.md"]


@pytest.mark.parametrize("has_watches", [True, False])
async def test_the_index_follows_any_changes(kb, root, tmp_path, monkeypatch, caplog, has_watches):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "no watches left")

    if not has_watches:
        monkeypatch.setattr(watcher.INotify, "add_watch", refuse)
    chance = random.Random(1)

    def somewhere():
        top = chance.choice([root, root, root, tmp_path / "away"])
        return top.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))

    for _ in range(200):
        for _ in range(chance.randint(1, 8)):
            path, action = somewhere(), chance.random()
            try:
                if action < 0.4:
                    write(path, chance.choice(["apple", "lemon"]))
                elif action < 0.85:
                    path.rename(somewhere())
                else:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            except OSError:
                continue
        apples = [
            each for each in root.rglob("*") if each.is_file() and each.read_text() == "apple"
        ]
        assert await titles(kb) == sorted(str(each.relative_to(root)) for each in apples)
    assert ("max_user_watches" in caplog.text) != has_watches


async def test_a_cancelled_search_stops_and_the_next_goes_on(kb, root, reads, monkeypatch):
    monkeypatch.setattr(knowledge, "STEP", 0)
    for number in range(20):
        write(root / f"{number}.md", "apple")
    ctx = AsyncMock()
    ctx.progress.side_effect = lambda done, message: done == 5 and call.cancel()
    call = asyncio.ensure_future(kb.search("apple", 1, ctx))
    await asyncio.wait([call])
    kb._thread.submit(int).result()
    assert call.cancelled()
    assert len(reads) in (5, 6)
    assert len(await titles(kb)) == len(reads) == 20


def test_passages_lose_nothing_and_know_their_line():
    chance = random.Random(1)
    parts = ["\n", "\r\n", "\n\n", "\n# Title\n", "word " * 90, "字" * 1300, "\f", " " * 1300, "x"]
    for _ in range(200):
        document = "".join(chance.choices(parts, k=12))
        found = list(passages.passages(document))
        assert "".join("".join(each for _, each in found).split()) == "".join(document.split())
        for line, passage in found:
            assert 0 < len(passage) <= passages.MOST
            assert passage.split()[0] in document.split("\n")[line - 1]
