"""The examples in the docs run, and the docs name what exists."""

import contextlib
import json
import re
import shlex
import sqlite3

import pytest

from scripts import reference
from tests.rig import ROOT, expect_traceback, free_port, info
from tests.rig.docs import blocks
from tests.rig.services.mail import PASSWORD, USER, MailServer
from tests.rig.services.search_services import Searxng
from toolbus.config.config_file import Config
from toolbus_cli.commands import main

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


async def test_the_readme_reaches_a_first_call(rig):
    (source,) = blocks("README.md", "python")
    assert source == (ROOT / "examples/tools.py").read_text()
    rig.write("tools.py", source)
    lines = [shlex.split(line, comments=True) for line in blocks("README.md", "sh")[0].splitlines()]
    dev, call = (line[1:] for line in lines if line[0] == "toolbus")
    port = free_port()
    await rig.start(*dev, "--port", port, "--nats-port", free_port()).logged("is ready")
    assert await rig.run(*call, "--url", f"127.0.0.1:{port}") == (0, "Hello, Ada!\n", "")


async def test_the_tour(rig):
    expect_traceback("KeyError: 'address'")
    page = "docs/getting-started/tour.md"
    policy_, callers = blocks(page, "toml")
    fall_back, fail, failed, show, replay, tools, audit = (
        shlex.split(line, comments=True)[1:] for line in "".join(blocks(page, "sh")).splitlines()
    )
    rig.write("tools.py", blocks("README.md", "python")[0] + blocks(page, "python")[0])
    rig.config(policy_)
    dev = rig.start("dev", "tools.py", "--port", port := free_port(), "--nats-port", free_port())
    await dev.logged("is ready")

    async def said(line, call_id=""):
        words = [call_id if word == "ID" else word for word in line]
        return "".join((await rig.run(*words, "--url", f"127.0.0.1:{port}"))[1:])

    assert (await said(fall_back)).startswith("Hello, Ada!")
    assert "KeyError" in await said(fail)
    (call_id,) = re.findall(r"\b[0-9a-f]{44}\b", await said(failed))
    assert "Attempt 1" in await said(show, call_id)
    assert "KeyError" in await said(replay, call_id)
    rig.config(policy_ + callers)
    await dev.logged("Reloaded callers")
    assert re.findall(r"^\w+", await said(tools), re.MULTILINE) == ["greet", "greet_formally"]
    assert "send_card" in await said(audit)


async def test_the_example_tools_with_the_example_config(rig):
    rig.config(blocks("docs/reference/configuration.md", "toml")[0])
    rig.worker(rig.write("manuals.py", blocks("docs/guides/tools.md", "python")[0]))
    result = await (await rig.bridge().offers("search")).call("search", {"query": "refunds"})
    assert result["structuredContent"] == [{"title": "Refunds", "page": 12}]
    assert (info(result)["served_by"], info(result)["attempts"]) == ("search_cache", 3)


async def test_the_example_of_built_in_tools(rig):
    page = "docs/reference/builtin/README.md"
    search, query, send, approve = map(shlex.split, "".join(blocks(page, "sh")).splitlines())
    rig.config(blocks(page, "toml")[0])
    (rig.folder / "handbook").mkdir()
    rig.write("handbook/refunds.md", "We refund within 30 days.")
    with contextlib.closing(sqlite3.connect(rig.folder / "shop.db")) as shop:
        shop.executescript(
            "CREATE TABLE orders AS SELECT 1042 id, 'kim@example.com' email, 19.5 total"
        )
    with Searxng() as web, MailServer(rig.folder) as mail:
        web.fail(503)
        env = {"SEARXNG_URL": web.url, "SSL_CERT_FILE": mail.settings["ca"]}
        env |= {"SMTP_HOST": "127.0.0.1", "SMTP_PORT": str(mail.port)}
        env |= {"SMTP_USER": USER, "SMTP_PASSWORD": PASSWORD}
        port = free_port()
        dev = rig.start("dev", "builtin", "--port", port, "--nats-port", free_port(), env=env)
        await dev.logged("is ready")

        async def run(line):
            status, out, err = await rig.run(*line[1:], "--url", f"127.0.0.1:{port}")
            return status, out + err

        status, said = await run(search)
        assert status == 0 and "within 30 days" in said and "is from kb_search" in said
        assert web.asked
        assert json.loads((await run(query))[1])["rows"] == [["kim@example.com", 19.5]]
        status, said = await run(send)
        assert status == 1 and not mail.inbox
        request = re.search(r"approvals approve (\w+)", said)[1]
        assert (await run([request if word == "ID" else word for word in approve]))[0] == 0
        assert (await run(send))[0] == 0
        (sent,) = mail.inbox
        assert (sent.recipients, sent.body) == (["kim@example.com"], "It is on its way.\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_snippets_parse(page, tmp_path):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [anchor_of(each) for each in headings]
    for block in blocks(page, "json"):
        json.loads(block)
    for block in blocks(page, "toml"):
        (file := tmp_path / "toolbus.toml").write_text(block)
        Config.load(file).policies().check({})


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / path for path in re.findall(r"\]\(([^)#]*)", index.read_text())}
    # The built-in tools have an index of their own.
    pages = set(ROOT.glob("docs/*/*.md"))
    assert pages - listed == set()


def test_the_generated_reference_is_up_to_date():
    parts = []
    for page in PAGES:
        text = page.read_text()
        assert reference.refreshed(text) == text, f"Run `make docs` to update {page}."
        assert "| TODO |" not in text, f"Fill in the new row of {page}."
        parts += [name for name, _ in reference.GENERATED.findall(text)]
    assert sorted(parts) == sorted([*reference.TABLES, *reference.TEXTS])


def test_a_generated_table_follows_the_code_and_keeps_what_was_written_by_hand():
    table = "| Key | Default | Meaning |\n|---|---|---|\n| `gone` | 1 | Old. |\n| `a` | 1 | Ours. |"
    rows = {"new": {"Default": "3"}, "a": {"Default": "2"}}
    assert reference.refreshed_table(table, rows).splitlines()[2:] == [
        "| `a` | 2 | Ours. |",
        "| `new` | 3 | TODO |",
    ]


def test_the_commands_and_flags_that_are_shown_exist():
    shown = []
    for page in PAGES:
        shell = "".join(blocks(page, "sh") + blocks(page, "console"))
        shown += re.findall(r"^(?:\$ )?toolbus ([a-z][^#|>\n]*)", shell, re.MULTILINE)
        shown += re.findall(r"`toolbus ([a-z][^`#|>\n]*)", page.read_text())
    for line in shown:
        name, *words = line.split()
        command = main.commands[name]
        if inner := getattr(command, "commands", None):
            command = inner.get("".join(words[:1])) or inner["list"]
        flags = {flag for each in command.params for flag in each.opts} | {"--help"}
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", line)) <= flags, line
