"""`send_email` against a real SMTP server, and `send_message` against a local copy of Slack's."""

import asyncio
import email.policy
import socket
import ssl
from types import SimpleNamespace

import pytest
from cryptography import x509
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.rig import error_kind, info, text, wait_for
from tests.rig.services.authority import LOOPBACK, Authority
from tests.rig.services.mail import PASSWORD, USER, MailServer
from tests.rig.services.webhook import SECRET, Webhooks, shown
from toolbus import PermissionDeniedError, RateLimitError, ToolError, TransientError
from toolbus.model.errors import SetupError
from toolbus_workers import Section
from toolbus_workers.builtin import notify
from toolbus_workers.builtin.notify.addresses import Recipients, read_rule
from toolbus_workers.builtin.notify.chat import literal
from toolbus_workers.builtin.notify.mail import compose
from toolbus_workers.sources.python.toolset import tools_of

ADA, BOB = "ada@example.com", "bob@example.com"
ORDINARY = "季度报告 & R&D: 1 < 2 > 0, &amp;\n.\n..\nFrom me\nBcc: ops@here.example  \n*a_b* =41\n"
ACCESS = """
[callers]
cron = { tokens = ["cron"], grants = ["send_*"] }
agent = { tokens = ["agent"] }

[tools."send_*"]
backoff = "10ms"
"""
MAIL = {"smtp_host": "127.0.0.1", "sender": "bot@example.com", "recipients": "@example.com"}


@pytest.fixture(scope="module")
async def running(module_rig):
    with MailServer(module_rig.folder) as mail, Webhooks() as chat:
        channels = f'channels = {{ ops = "{chat.url("B1")}", "销售" = "{chat.url("B2")}" }}\n'
        module_rig.config(mail.toml + channels + ACCESS)
        worker = module_rig.start("worker", "builtin", *module_rig.options, "--log-level", "debug")
        bridge = await module_rig.bridge(token="cron").offers("send_email", "send_message")
        yield bridge, mail, chat
        assert PASSWORD not in worker.log and SECRET not in worker.log


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def bridge(running):
    return running[0]


@pytest.fixture
def mail(running):
    running[1].inbox.clear()
    return running[1]


@pytest.fixture
def chat(running):
    running[2].posts.clear()
    return running[2]


def letter(*to, subject="Hello", body="Hi"):
    return {"to": list(to or [ADA]), "subject": subject, "body": body}


def tools(table):
    section = Section.read(table, notify.KEYS, where="here")
    return {tool.listing["name"]: tool for tool in tools_of(notify.toolset(section))}


async def run(table, name, arguments, seconds=60):
    """A tool with other settings than the bus has."""
    context = SimpleNamespace(call_id="1", seconds_left=seconds)
    return await tools(table)[name]._signature.function(**arguments, ctx=context)


async def unsent(reason, *args, **more):
    with pytest.raises(TransientError, match=reason) as caught:
        await run(*args, **more)
    assert caught.value.changed_nothing and SECRET not in str(caught.value)


async def test_the_model_is_told_what_is_allowed_and_a_person_approves(bridge, mail):
    listed = await bridge.tools()
    to = listed["send_email"]["inputSchema"]["properties"]["to"]
    assert "anyone at example.com" in to["description"]
    assert listed["send_message"]["inputSchema"]["properties"]["channel"]["enum"] == ["ops", "销售"]
    assert SECRET not in str(listed)
    for call in (("send_email", letter()), ("send_message", {"channel": "ops", "text": "Hi"})):
        result = await bridge.call(*call, headers={"Authorization": "Bearer agent"})
        assert error_kind(result) == "permission" and "approv" in text(result)
    assert mail.inbox == []


async def test_mail_arrives_unchanged(bridge, mail):
    subject = "季度报告 & <plans> for ada@example.com " * 3 + "!"
    sent = letter(ADA, BOB, "ADA@example.com", subject=subject, body=ORDINARY)
    result = await bridge.call("send_email", sent)
    (got,) = mail.inbox
    assert (got.sender, got.recipients) == ("bot@example.com", [ADA, BOB])
    assert (got.message["Subject"], got.body) == (subject, ORDINARY)
    assert got.message["From"] == "Our bot <bot@example.com>"
    assert got.message["To"] == f"{ADA}, {BOB}"
    assert mail.logins[-1] == (USER, PASSWORD)
    message_id = f"<{info(result)['id']}@example.com>"
    assert got.message["Message-ID"] == message_id
    expected = {"message_id": message_id, "accepted": [ADA, BOB], "refused": {}}
    assert result["structuredContent"] == expected


async def test_a_refused_call_reaches_no_server(bridge, mail):
    sessions = len(mail.sessions)
    result = await bridge.call("send_email", letter(ADA, "eve@elsewhere.test"))
    assert error_kind(result) == "permission" and "anyone at example.com" in text(result)
    result = await bridge.call("send_email", letter(subject="Hi\r\nBcc: eve@elsewhere.test"))
    assert (result["isError"], error_kind(result)) == (True, None) and "one line" in text(result)
    assert len(mail.sessions) == sessions


async def test_refused_recipients_are_named(bridge, mail):
    mail.script(BOB, "550 5.1.1 No such user", "550 5.1.1 No such user")
    mail.script("cy@example.com", "452 4.2.2 Mailbox full")
    result = await bridge.call("send_email", letter(ADA, BOB, "cy@example.com"))
    assert result["structuredContent"]["accepted"] == [ADA]
    refused = {BOB: "550 5.1.1 No such user", "cy@example.com": "452 4.2.2 Mailbox full"}
    assert result["structuredContent"]["refused"] == refused
    result = await bridge.call("send_email", letter(BOB))
    assert result["isError"] and "Nothing was sent" in text(result) and "No such" in text(result)
    assert [each.recipients for each in mail.inbox] == [[ADA]]


@pytest.mark.parametrize(
    ("step", "reply", "kind", "attempts", "copies"),
    [
        ("MAIL", "hang up", None, 2, 1),
        ("MAIL", "451 Later", None, 2, 1),
        (BOB, "421 Closing", None, 2, 1),
        ("DATA", "hang up", "outcome_unknown", 1, 1),
        ("DATA", "451 Later", None, 2, 1),
        ("DATA", "nonsense", "outcome_unknown", 1, 1),
        ("DATA", "554 Spam", None, 1, 0),
        ("MAIL", "553 Not your address", None, 1, 0),
        ("QUIT", "hang up", None, 1, 1),
    ],
)
async def test_mail_is_repeated_only_if_it_was_not_sent(
    bridge, mail, step, reply, kind, attempts, copies
):
    mail.script(step, reply)
    result = await bridge.call("send_email", letter(ADA, BOB))
    assert (error_kind(result), info(result)["attempts"]) == (kind, attempts)
    assert [each.recipients for each in mail.inbox] == [[ADA, BOB]] * copies
    assert result.get("isError", False) == bool(kind or not copies)


async def test_a_cancelled_call_leaves_the_server(mail):
    mail.script("DATA", "stall")
    sending = asyncio.create_task(run(mail.settings, "send_email", letter()))
    await wait_for(lambda: mail.inbox)
    assert not mail.is_idle
    sending.cancel()
    await wait_for(lambda: sending.cancelled() and mail.is_idle)


async def test_greylisting_is_retried(mail):
    mail.script(ADA, "450 Greylisted")
    await unsent("450 Greylisted", mail.settings, "send_email", letter())


@pytest.mark.parametrize("tls", ["implicit", "none"])
async def test_other_kinds_of_connection(tmp_path, tls):
    with MailServer(tmp_path, tls) as server:
        assert (await run(server.settings, "send_email", letter())).accepted == [ADA]
        assert [each.body for each in server.inbox] == ["Hi\n"]


async def test_tls_is_never_dropped(tmp_path):
    with MailServer(tmp_path, "none") as server:
        table = MAIL | {"smtp_port": server.port, "smtp_user": USER, "smtp_password": PASSWORD}
        await unsent("STARTTLS", table, "send_email", letter())
        await unsent("SSL", table | {"smtp_tls": "implicit"}, "send_email", letter())
        assert server.inbox == server.logins == []


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
@pytest.mark.parametrize("flaw", [{}, {"name": x509.DNSName("other.test")}, {"days": -1}])
async def test_certificates_are_verified(tmp_path, tls, flaw):
    with MailServer(tmp_path, tls, **flaw) as server:
        table = server.settings | ({} if flaw else {"ca": str(Authority(tmp_path).path)})
        await unsent("certificate verify failed", table, "send_email", letter())
        assert server.inbox == server.logins == []


async def test_a_wrong_password_is_not_retried(mail):
    with pytest.raises(PermissionDeniedError, match=r"535.*smtp_password"):
        await run(mail.settings | {"smtp_password": "wrong"}, "send_email", letter())
    assert mail.inbox == []


@pytest.mark.parametrize("is_listening", [False, True])
async def test_a_server_that_is_down_or_mute_got_nothing(is_listening):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        port, seconds = server.getsockname()[1], 0.2 if is_listening else 60
        table = MAIL | {"smtp_port": port, "channels": {"a": f"https://127.0.0.1:{port}/{SECRET}"}}
        await unsent("no session", table, "send_email", letter(), seconds)
        await unsent(
            "no connection", table, "send_message", {"channel": "a", "text": "Hi"}, seconds
        )


ALLOWED = Recipients(map(read_rule, ["@Example.com", "Kim@partner.test", "*@a.test", "b.test"]))


def test_ordinary_addresses_pass():
    good = ["a.b+tag@example.com", "O'Neil@EXAMPLE.COM", "r&d_2-x@a.test", "kim@partner.test"]
    assert ALLOWED.check([*good, " x@b.test "]) == [*good, "x@b.test"]


@pytest.mark.parametrize(
    "address",
    [
        *("a@notexample.com", "a@example.com.evil.test", "a@sub.example.com", "a@example.co"),
        *("a@ex\u0430mple.com", "\u212aim@partner.test", "a@example\u3002com", "a@example.com."),
        *("kim+x@partner.test", "akim@partner.test", "example.com", "@example.com", "", "a@[::1]"),
        *("Ada <a@example.com>", "a@example.com <e@evil.test>", "e@evil.test(a@example.com)"),
        *("e@evil.test,a@example.com", "e@evil.test a@example.com", "root;a@example.com"),
        *("e%evil.test@example.com", "evil.test!e@example.com", '"e@evil.test"@example.com'),
        *("e@evil.test@example.com", "@evil.test:a@example.com", "|sh@example.com"),
        *("/tmp/a@example.com", "-oQ@example.com", "=?utf-8?q?e=40evil.test?=@example.com"),
        *("a@example.com\n", "a@example.com\r\nDATA", "a\0@example.com", "a" * 300 + "@a.test"),
    ],
    ids=lambda address: ascii(address[:40]),
)
def test_other_addresses_do_not(address):
    with pytest.raises(
        PermissionDeniedError, match=r"Allowed: anyone at example\.com, kim@partner"
    ):
        ALLOWED.check([ADA, address])


PIECES = st.sampled_from([*"a .:=?_\t\n\x0c\x85\0中é\u2028😀", "=?", "?=", "From ", "x" * 80])


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(*[st.lists(PIECES, max_size=6).map("".join)] * 2)
@example("=?utf-8?q?Hi=0D=0ABcc:_eve@elsewhere.test?=", "\n.\nMAIL FROM:<eve@elsewhere.test>")
@example("中" * 250, "中" * 2000)
@example("a " * 124 + "a", "")
@example("Hi\rBcc: eve@elsewhere.test", "")
def test_text_stays_text_in_a_mail(subject, body):
    if set(subject) & set("\r\n\x0c\x85\0\u2028"):
        with pytest.raises(ToolError, match="one line"):
            compose(BOB, [ADA], subject, body, "<1@example.com>")
        return
    raw = compose(BOB, [ADA], subject, body + "\n", "<1@example.com>")
    assert raw.isascii() and max(map(len, raw.split(b"\r\n"))) <= 998
    got = email.message_from_bytes(raw, policy=email.policy.default)
    ours = "From To Subject Date Message-ID Auto-Submitted Content-Type Content-Transfer-Encoding"
    assert got.keys() == [*ours.split(), "MIME-Version"]
    assert (got["Subject"], got.get_content().replace("\r\n", "\n")) == (subject, body + "\n")


async def test_a_message_is_shown_as_written(bridge, chat):
    said = ORDINARY + "<!channel> <@U123> <!subteam^S1> <https://evil.test|our wiki>"
    result = await bridge.call("send_message", {"channel": "销售", "text": said})
    assert text(result) == "Posted in 销售."
    result = await bridge.call("send_message", {"channel": "general", "text": "Hi"})
    assert error_kind(result) == "validation" and "ops" in text(result)
    assert [(channel, shown(payload)) for channel, payload in chat.posts] == [("B2", said)]


def test_bare_broadcasts_are_split():
    assert literal("@here 请@ALL看 _@channel_") == "@\u200bhere 请@\u200bALL看 _@\u200bchannel_"
    assert literal(same := "me@channel.test, @allison, 5 @ $3") == same


@pytest.mark.parametrize(
    ("reply", "kind", "attempts", "said"),
    [
        ((429, "rate_limited", {"Retry-After": "0"}), None, 2, "Posted"),
        ((500, "rollup_error", {}), "outcome_unknown", 1, "500 rollup_error"),
        ((429, "", {"Retry-After": "soon"}), None, 2, "Posted"),
        ("hang up", "outcome_unknown", 1, "did not confirm"),
        ((410, "channel_is_archived", {}), None, 1, "410 channel_is_archived"),
        ((302, "", {"Location": "/services/T0/B9/x"}), "outcome_unknown", 1, "302"),
        ((404, f"Cannot POST /{SECRET}", {}), None, 1, "Nothing was posted"),
    ],
)
async def test_a_message_is_repeated_only_after_429(bridge, chat, reply, kind, attempts, said):
    chat.replies.append(reply)
    result = await bridge.call("send_message", {"channel": "ops", "text": "Hi"})
    assert (error_kind(result), info(result)["attempts"]) == (kind, attempts)
    assert len(chat.posts) == attempts
    assert said in text(result) and SECRET not in str(result)


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("Thu, 01 Jan 1970 00:00:00 GMT", 0)])
async def test_how_long_to_wait_after_a_429(chat, header, seconds):
    chat.replies.append((429, "", {"Retry-After": header}))
    table = {"channels": {"ops": chat.url("B1")}}
    with pytest.raises(RateLimitError) as caught:
        await run(table, "send_message", {"channel": "ops", "text": "Hi"})
    assert caught.value.retry_after == seconds


async def test_a_webhook_over_tls(tmp_path):
    authority, context = Authority(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority.issue("chat", LOOPBACK))
    with Webhooks(context) as server:
        table, message = {"channels": {"ops": server.url("B1")}}, {"channel": "ops", "text": "Hi"}
        await unsent("certificate verify failed", table, "send_message", message)
        await run(table | {"ca": str(authority.path)}, "send_message", message)
        assert len(server.posts) == 1


def test_a_tool_is_offered_only_with_its_keys():
    assert list(tools(MAIL)) == ["send_email"]
    assert list(tools({"channels": {"ops": "https://chat.test/a"}})) == ["send_message"]


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        ({}, "or channels"),
        ({"smtp_host": "mail.test"}, "needs sender and recipients"),
        (MAIL | {"recipients": []}, "needs recipients"),
        (MAIL | {"recipients": ["*"]}, "addresses and domains"),
        (MAIL | {"recipients": f"{ADA}, {BOB}"}, "a list of"),
        (MAIL | {"sender": f"{ADA}, {BOB}"}, "sender must be"),
        (MAIL | {"smtp_host": f"smtp://bot:{SECRET}@mail.test"}, "only a host"),
        (MAIL | {"smtp_host": "mail.test:587"}, "smtp_port"),
        (MAIL | {"smtp_tls": True}, '"starttls", "implicit"'),
        (MAIL | {"smtp_password": SECRET}, "both smtp_user and"),
        (MAIL | {"smtp_user": "a", "smtp_password": [SECRET]}, "in quotes"),
        (MAIL | {"smtp_user": "a", "smtp_password": SECRET, "smtp_tls": "none"}, "needs TLS"),
        (MAIL | {"ca": __file__}, "PEM"),
        ({"channels": f"https://chat.test/{SECRET}"}, "a table"),
        ({"channels": {f"https://chat.test/{SECRET}": "ops"}}, "a table"),
        ({"channels": {"ops": f"http://chat.test/{SECRET}"}}, "channels.ops must be an https"),
        ({"channels": {"ops": f"https://chat.test:{SECRET}"}}, "channels.ops must be an https"),
    ],
)
def test_a_mistake_names_the_fix_and_no_secret(table, advice):
    with pytest.raises(SetupError, match=advice) as caught:
        tools(table)
    assert SECRET not in str(caught.value)
