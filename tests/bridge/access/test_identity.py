"""Who may reach a bridge: anonymous callers, TLS and certificates, and rules that change."""

import asyncio
import json
import signal
import socket
import ssl
import sys
import time

import httpx2
import nats
import pytest
from cryptography import x509

from tests.rig import FIXTURES, Process, error_kind, free_port, text, wait_for
from tests.rig.clients import ACCEPT, bearer, http_client
from tests.rig.rig import Bridge
from tests.rig.services.authority import LOOPBACK, Authority
from tests.rig.services.issuer import Issuer
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_bridge.access.issuer import is_loopback
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.http.tls import Tls

WHOAMI = """
from toolbus_workers import Context, Toolset

tools = Toolset()

@tools.tool
def whoami(ctx: Context) -> str:
    return ctx.caller
"""
ROOT = '[callers.root]\ntokens = ["root"]\nroles = ["operator"]\n'
SECURED = """
[tls]
cert = "ca-bridge.pem"
client_ca = "ca.pem"
[callers]
root = { tokens = ["root"], roles = ["operator"] }
ci = { certificates = ["ci"] }
mesh = { certificates = ["spiffe://example.test/agent"] }
"""


@pytest.fixture(scope="module")
def authority(module_rig):
    return Authority(module_rig.folder)


async def start_secured(rig, authority):
    authority.issue("bridge", LOOPBACK)
    rig.config(SECURED)
    bridge = rig.bridge(token="root")
    bridge.base, bridge.url = (each.replace("http", "https") for each in (bridge.base, bridge.url))
    return await bridge.offers()


@pytest.fixture(scope="module")
async def secured(module_rig, authority):
    module_rig.worker(module_rig.write("whoami.py", WHOAMI))
    return await (await start_secured(module_rig, authority)).offers("whoami")


async def status(bridge, token, path="/admin/dead"):
    async with http_client(headers=bearer(token)) as http:
        return (await http.get(bridge.base + path)).status_code


@pytest.mark.parametrize(
    ("toml", "flags", "said"),
    [
        ("", [], "pass --allow-anonymous"),
        ("[roles.reader]\n[callers]", [], "pass --allow-anonymous"),
        ("", ["--allow-anonymous"], "Cannot listen"),
        (ROOT, [], "Cannot listen"),
    ],
)
async def test_beyond_loopback_a_bridge_needs_callers_or_the_flag(rig, toml, flags, said):
    rig.config(toml)
    # With its port taken, a bridge that passes the check stops too, and never listens.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        where = ["--host", "0.0.0.0", "--port", taken.getsockname()[1]]
        code, _, err = await rig.run("bridge", *rig.options, *where, *flags)
    assert code == 1 and said in err


async def test_an_open_bridge_serves_a_proxys_clients_only_with_the_flag(rig):
    strict, lax = [await each.offers() for each in (rig.bridge(), rig.bridge("--allow-anonymous"))]
    for name in ("X-Forwarded-For", "Forwarded", "X-Real-IP"):
        async with http_client(headers={name: "192.0.2.7"}) as http:
            for path in ("/mcp", "/admin/dead", "/ui/session"):
                refused = await http.get(strict.base + path)
                assert refused.status_code == 403 and "--allow-anonymous" in refused.text
            assert (await http.get(f"{strict.base}/healthz")).json() == {"status": "ok"}
            assert (await http.get(f"{lax.base}/admin/dead")).status_code == 200
    rig.config(ROOT)
    await strict.logged("Reloaded callers")
    async with http_client(headers={"X-Forwarded-For": "192.0.2.7"} | bearer("root")) as http:
        assert (await http.get(f"{strict.base}/admin/dead")).status_code == 200


async def test_no_cache_may_keep_what_the_admin_api_says(secured):
    for path in ("/admin/approvals", "/admin/audit", "/admin/dead/none"):
        assert (await secured.get(path)).headers.get("cache-control") == "no-store"


def test_what_counts_as_loopback():
    assert all(map(is_loopback, ["127.0.0.1", "127.0.0.2", "::1", "localhost"]))
    assert not any(map(is_loopback, ["", "0", "::", "0.0.0.0", "localhost.test", "127.0.0.1.test"]))


async def test_a_certificate_names_its_caller(secured, authority, module_rig):
    def client(path, token=None):
        context = ssl.create_default_context(cafile=authority.path)
        if path:
            context.load_cert_chain(path)
        return httpx2.AsyncClient(verify=context, headers=ACCEPT | bearer(token), trust_env=False)

    async def whoami(*credentials):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "whoami"}}
        async with client(*credentials) as http:
            response = await http.post(secured.url, json=call)
        return text(response.json()["result"]) if response.is_success else response.status_code

    ci, uri = authority.issue("ci"), x509.UniformResourceIdentifier("spiffe://example.test/agent")
    assert await whoami(ci) == "ci"
    assert await whoami(authority.issue("pod", uri)) == "mesh"
    assert (await whoami(ci, "root"), await whoami(None, "root")) == ("root", "root")
    both = authority.issue("both", uri, x509.DNSName("ci"))
    for refused in [(None,), (ci, "wrong"), (authority.issue("root"),), (both,)]:
        assert await whoami(*refused) == 401
    async with client(ci) as http:
        assert (await http.get(f"{secured.base}/admin/dead")).status_code == 403
    for unfit in (
        Authority(module_rig.folder, "other").issue("ci"),
        authority.issue("ci", days=-1),
    ):
        with pytest.raises((httpx2.TransportError, ssl.SSLError)):
            await whoami(unfit)


async def test_the_command_line_over_tls(secured, authority, module_rig):
    call, ca = ["call", "whoami", "--url"], ["--tls-ca", authority.path]
    other = Authority(module_rig.folder, "other").issue("ci")
    cases = [
        ([secured.url, *ca, "--tls-cert", authority.issue("ci")], 0, "ci\n"),
        ([f"127.0.0.1:{secured.port}", *ca, "--token", "root"], 0, "root\n"),
        ([secured.url, *ca], 1, "Give one with --token"),
        ([secured.url, "--token", "root"], 1, "give its authority with --tls-ca"),
        ([secured.url, *ca, "--tls-cert", other], 1, "may not trust the certificate"),
        ([f"127.0.0.1:{secured.port}"], 1, "starts with https://"),
        ([secured.url, "--tls-ca", "missing.pem"], 1, "no readable PEM"),
    ]
    for flags, expected, said in cases:
        code, out, err = await module_rig.run(*call, *flags)
        assert code == expected and said in out + err and "Traceback" not in err, (flags, err)


async def test_a_renewed_certificate_is_taken_and_a_broken_one_is_not(rig):
    authority = Authority(rig.folder)
    bridge = await start_secured(rig, authority)

    def served():
        return ssl.get_server_certificate(("127.0.0.1", bridge.port))

    first, path = served(), rig.folder / "ca-bridge.pem"
    other = authority.issue("other").read_text()
    path.write_text(other.partition("-----BEGIN PRIVATE")[0] + path.read_text().removeprefix(first))
    await bridge.logged("Keeping the old certificate")
    assert served() == first
    authority.issue("bridge", LOOPBACK)
    await bridge.logged("Reloaded the certificate")
    assert served() != first and served() in path.read_text()


async def test_an_idle_tls_connection_does_not_hold_up_a_stop(rig):
    authority = Authority(rig.folder)
    bridge = await start_secured(rig, authority)
    context = ssl.create_default_context(cafile=authority.path)
    with httpx2.Client(verify=context, trust_env=False) as idle:
        idle.get(f"{bridge.base}/healthz")
        bridge.popen.terminate()
        assert await bridge.ended(20) == 0


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("[tls]", "set cert"),
        ('tls.cert = "missing.pem"', "No such file"),
        ('tls.cert = "ca.pem"', "a PEM certificate and its key.*set key"),
        ('tls = { cert = "ca.pem", key = "no.key" }', r"cannot read \S+no.key: No such file"),
        ('tls = { cert = "ca.pem", key = "ca-bridge.pem" }', "is not that of the certificate"),
        ('tls = { cert = "ca-bridge.pem", client_ca = "toolbus.toml" }', "no readable PEM"),
        ('tls = { cert = "ca-bridge.pem", client_ca = "ca.pem" }', "keeps nobody out"),
        ('callers.ci.certificates = ["ci"]', "client_ca in"),
    ],
)
def test_a_mistake_about_tls_is_named(tmp_path, toml, said):
    Authority(tmp_path).issue("bridge")
    (path := tmp_path / "toolbus.toml").write_text(toml)
    with pytest.raises(SetupError, match=said):
        Tls(config := Config.load(path)).check(Rules(config))


async def test_callers_and_roles_follow_the_file(rig):
    rig.worker(rig.write("whoami.py", WHOAMI))
    bridge = await rig.bridge("--allow-anonymous").offers("whoami")
    assert (text(await bridge.call("whoami")), await status(bridge, None)) == ("anonymous", 200)
    ann = ROOT + '[callers.ann]\ntokens = ["one"]\nroles = ["a"]\n[roles.a]\ntools = ["who*"]\n'
    rig.config(ann)
    await bridge.logged("Reloaded callers")
    assert [await status(bridge, token) for token in (None, "one", "root")] == [401, 403, 200]
    assert text(await bridge.call("whoami", headers=bearer("one"))) == "ann"

    rig.write("next.toml", ann.replace("one", "two").replace("who*", "other")).replace(
        rig.folder / "toolbus.toml"
    )
    await bridge.logged("Reloaded callers", 2)
    assert error_kind(await bridge.call("whoami", headers=bearer("two"))) == "permission"

    for spoil, why in [
        (lambda: rig.config(ann + "[oops"), "not valid TOML"),
        (lambda: rig.config(ann.replace('["a"]', '["b"]')), "there is no role 'b'"),
        (lambda: rig.config(ann.replace("one", "${UNSET}")), "UNSET is not set"),
        (lambda: rig.config(ann.replace("one", "$ANN")), "tokens has a variable without braces"),
        (lambda: rig.config(""), "would let anyone in"),
        ((rig.folder / "toolbus.toml").unlink, "There is no file"),
    ]:
        spoil()
        bridge.popen.send_signal(signal.SIGHUP)
        await bridge.logged(why)
        assert [await status(bridge, token) for token in (None, "one", "two")] == [401, 401, 403]

    rig.config(ann + '[bridge]\ntask_after = "5s"')
    await bridge.logged("[bridge] needs a restart")
    assert await status(bridge, "one") == 403
    bridge.popen.send_signal(signal.SIGHUP)  # Only that makes it read a file that has not changed.
    await bridge.logged("Reloaded callers", 4)

    rig.config(ann.replace("one", "two") + '[audit]\nkep = "1d"\n[encryption]\nkeys = ["${NEXT}"]')
    await bridge.logged("A restart would fail.")
    await bridge.logged("[encryption] needs a restart")
    assert await status(bridge, "one") == 401

    async def is_audited():
        async with http_client(headers=bearer("root")) as http:
            log = (await http.get(f"{bridge.base}/admin/audit")).text
        return '"reload"' in log and "The bearer token is not valid." in log

    await wait_for(is_audited)


async def test_dev_follows_a_file_that_appears(rig):
    dev = rig.start("dev", "--nats-port", free_port(), kind=Bridge)
    await dev.logged("is ready")
    rig.config(ROOT)
    await dev.logged("Reloaded callers")
    assert [await status(dev, token) for token in (None, "root")] == [401, 200]
    assert await dev.stop() == 0


async def test_a_stream_ends_when_its_token_is_taken_away_or_expires(rig):
    with Issuer() as issuer:
        kept = issuer.toml + 'leeway = "0s"\n' + ROOT
        rig.config(kept + '[callers.ann]\ntokens = ["ann"]')
        bridge = await rig.bridge(token="root").offers()
        headers = ACCEPT | {"Mcp-Session-Id": f"{'0' * 32}.e30="}
        brief = bearer(issuer.token(exp=time.time() + 5))
        async with (
            http_client(headers=headers) as http,
            http.stream("GET", bridge.url, headers=brief) as expiring,
            http.stream("GET", bridge.url, headers=bearer("ann")) as ann,
            http.stream("GET", bridge.url, headers=bearer("root")) as root,
        ):
            staying = asyncio.ensure_future(root.aread())
            rig.config(kept)
            assert b"list_changed" in await ann.aread()
            assert b"list_changed" in await expiring.aread()
            assert await status(bridge, "ann") == 401 and not staying.done()
            staying.cancel()


async def test_a_token_reaches_no_broker_worker_or_upstream(rig):
    static, port = "a-static-token-to-look-for", free_port()
    command = [sys.executable, FIXTURES / "servers/http_server.py", port]
    await rig.adopt(Process(command, rig.folder / "up.log", rig.env)).logged("Uvicorn running")
    servers = {"mcpServers": {"up": {"url": f"http://127.0.0.1:{port}/modern"}}}
    rig.worker(rig.write("mcp.json", servers), "--log-level", "debug")
    tap, seen = await nats.connect(rig.nats), []

    async def note(message):
        seen.append(f"{message.subject} {message.headers} {message.data}")

    with Issuer() as issuer:
        rig.config(
            issuer.toml + "[roles.operator]\n" + ROOT.replace('["root"]', json.dumps([static]))
        )
        bridge = await rig.bridge("--log-level", "debug", token=static).offers("up_header")
        await tap.subscribe(">", cb=note)
        await tap.flush()
        for token in (static, signed := issuer.token(roles=["operator"])):
            result = await bridge.call("up_header", {"name": "authorization"}, None, bearer(token))
            assert text(result) == "absent"
    await wait_for(lambda: any("jwt:ada" in each and "authorization" in each for each in seen))
    await tap.drain()
    everything = "".join(seen) + "".join(process.log for process in rig.processes)
    assert static not in everything and signed.rpartition(".")[2] not in everything
