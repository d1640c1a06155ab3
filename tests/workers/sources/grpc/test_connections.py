"""TLS, metadata, tokens, and servers that come and go."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest

from tests.rig import wait_for
from tests.rig.services.authority import LOOPBACK, Authority
from tests.rig.services.grpc_shop import failing
from toolbus import TransientError


def server_tls(authority, is_mutual=False):
    pem = authority.issue("server", LOOPBACK).read_bytes()
    clients = authority.path.read_bytes() if is_mutual else None
    return grpc.ssl_server_credentials([(pem, pem)], clients, is_mutual)


async def test_tls_trusts_the_entrys_authority_or_the_systems(
    serve, new_shop, tmp_path, monkeypatch
):
    authority = Authority(tmp_path)
    shop = new_shop(tls=server_tls(authority))
    assert await (await serve(shop.url, tls={"ca": "ca.pem"})).data("Plain_Ping") == {}
    distrusting = await serve(shop.url)
    assert not distrusting.tools and "CERTIFICATE_VERIFY_FAILED" in distrusting.problems[0]
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.path))
    assert (await serve(shop.url)).tools


async def test_mutual_tls(serve, new_shop, tmp_path):
    authority = Authority(tmp_path)
    shop, client = new_shop(tls=server_tls(authority, True)), authority.issue("client").name
    served = await serve(shop.url, tls={"ca": "ca.pem", "cert": client, "key": client})
    assert await served.data("Plain_Ping") == {}
    assert not (await serve(shop.url, tls={"ca": "ca.pem"})).tools


@pytest.mark.parametrize(
    ("url", "entry", "said"),
    [
        ("http://{}", {"tls": {"ca": "servers.json"}}, "http:// is plain text. Write https://."),
        ("https://{}", {"tls": {"ca": "servers.json"}}, "servers.json for TLS"),
        ("http://{}/api", {}, "only a host and a port"),
        ("http://ada:hunter2@{}", {}, "Credentials go in headers"),
        ("http://{}", {"headers": {"Grpc-Timeout": "hunter2"}}, "gRPC reserves that name"),
        ("http://{}", {"headers": {"X!": "hunter2"}}, "gRPC allows only letters"),
        ("http://{}", {"headers": {"X-Bin": "hunter2!"}}, "write it in base64"),
    ],
)
async def test_a_setting_that_cannot_work_is_explained(serve, shop, url, entry, said):
    served = await serve(url.format(f"127.0.0.1:{shop.port}"), **entry)
    [problem] = served.problems
    assert not served.tools and said in problem and "hunter2" not in problem


async def test_headers_are_metadata(serve, shop):
    headers = {"X-Tenant": "north", "X-Mark-Bin": "AP8", "User-Agent": "till/2"}
    await (await serve(shop.url, headers=headers)).call("Plain_Ping")
    metadata = shop.received[0].metadata
    assert (metadata["x-tenant"], metadata["x-mark-bin"]) == ("north", b"\0\xff")
    assert metadata["user-agent"].startswith("till/2")


@pytest.fixture
def token_url():
    numbers = itertools.count(1)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": f"token-{next(numbers)}"}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_an_oauth_token_is_sent_and_replaced_once_refused(serve, shop, token_url):
    oauth = {"clientId": "bus", "clientSecret": "s", "tokenUrl": token_url}
    served = await serve(shop.url, oauth=oauth)
    shop.acts["Get"] = failing("UNAUTHENTICATED")
    with pytest.raises(TransientError, match="refused the OAuth token"):
        await served.call("Orders_Get")
    await served.call("Plain_Ping")
    sent = [each.metadata["authorization"] for each in shop.received]
    assert sent == ["Bearer token-1", "Bearer token-2"]


async def test_a_server_that_is_down_at_first_appears(serve, shop):
    shop.stop()
    served = await serve(shop.url)
    assert f"is down: cannot connect to 127.0.0.1:{shop.port}" in served.problems[0]
    shop.start()
    await wait_for(lambda: served.tools)


async def test_a_write_without_a_connection_was_not_sent(served, shop):
    async def is_known_to_be_unsent():
        with pytest.raises(TransientError) as caught:
            await served.call("Orders_Place")
        return caught.value.changed_nothing

    shop.stop()
    await wait_for(is_known_to_be_unsent)
    shop.start()
    await served.call("Orders_Place")
    assert len(shop.received) == 1
