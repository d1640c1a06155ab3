"""Credentials come from the entry, go where the document says, and show nowhere."""

import base64
import json
from urllib.parse import parse_qsl

import pytest

from tests.rig import text, wait_for
from tests.rig.services.authority import LOOPBACK, Authority
from tests.rig.services.rest import Rest
from tests.rig.setups.apis import document, getting, operation, parameter
from toolbus.model.errors import PermissionDeniedError, TransientError

SECRET = "s3cr3t/value"
SCHEMES = {
    "header": {"type": "apiKey", "in": "header", "name": "X-Key"},
    "query": {"type": "apiKey", "in": "query", "name": "key"},
    "cookie": {"type": "apiKey", "in": "cookie", "name": "sid"},
    "bearer": {"type": "http", "scheme": "Bearer"},
    "basic": {"type": "http", "scheme": "basic"},
    "oauth": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}},
}
CLIENT = {"clientId": "bus", "clientSecret": "hush-hush", "scopes": ["read", "write"]}


def secured(*alternatives, parameters=()):
    security = [{name: [] for name in each.split()} for each in alternatives]
    paths = {
        "/it": {"get": operation("it", *parameters)},
        "/open": {"get": operation("open", security=[])},
    }
    return document(paths, components={"securitySchemes": SCHEMES}, security=security)


@pytest.mark.parametrize(
    ("scheme", "secret", "sent"),
    [
        ("header", SECRET, {"x-key": SECRET}),
        ("query", SECRET, {"target": "/it?key=s3cr3t%2Fvalue"}),
        ("cookie", SECRET, {"cookie": f"sid={SECRET}"}),
        ("bearer", SECRET, {"authorization": f"Bearer {SECRET}"}),
        ("bearer", f"Bearer {SECRET}", {"authorization": f"Bearer {SECRET}"}),
        ("oauth", SECRET, {"authorization": f"Bearer {SECRET}"}),
        ("basic", "ada:pw", {"authorization": f"Basic {base64.b64encode(b'ada:pw').decode()}"}),
    ],
)
async def test_a_credential_goes_where_its_scheme_says(serve, rest, scheme, secret, sent):
    def seen():
        headers = {name.lower(): value for name, value in rest.last.headers.items()}
        return {name: (headers | {"target": rest.last.target}).get(name) for name in sent}

    api = await serve(secured(scheme), credentials={scheme: secret})
    await api.call()
    assert seen() == sent
    await api.call(name="open")
    assert list(seen().values()) in ([None], ["/open"])


async def test_the_first_alternative_that_can_be_met_is_sent(serve, rest):
    given = dict.fromkeys(("header", "query", "cookie"), SECRET)
    await (await serve(secured("", "bearer cookie", "header query"), credentials=given)).call()
    assert rest.last.headers["x-key"] and "key=" in rest.last.target
    assert "cookie" not in rest.last.headers


async def test_no_credential_and_no_header_of_the_entry_is_an_argument(serve, rest):
    headers = (
        parameter(each, "header", required=True) for each in ("Authorization", "x-key", "X-Org")
    )
    written = secured("header", parameters=[*headers, parameter("key"), parameter("sid", "cookie")])
    api = await serve(written, headers={"x-org": "acme"})
    assert api.schema()["properties"] == {}
    await api.call()
    assert rest.last.headers["x-org"] == "acme"


async def test_a_credential_that_the_service_repeats_is_hidden(serve, rest):
    api = await serve(secured("query"), credentials={"query": SECRET})
    rest.reply("/it", link="</it?page=2&key=s3cr3t%2Fvalue>; rel=next")
    assert "page=2&key=***>" in text(await api.call())
    rest.reply("/it", body={"next": "/it?key=s3cr3t%2Fvalue&page=2"})
    assert (await api.call())["structuredContent"] == {"next": "/it?key=***&page=2"}
    rest.reply("/it", 400, r'"s3cr3t\/value"')
    assert text(await api.call()) == 'HTTP 400 Bad Request: "***"'
    rest.reply("/it", 401, f"{SECRET} is not valid")
    with pytest.raises(PermissionDeniedError, match=r"HTTP 401 Unauthorized: \*\*\* is not valid"):
        await api.call()


@pytest.mark.parametrize(
    ("credentials", "said"),
    [({"baerer": SECRET}, "Did you mean 'bearer'?"), ({"basic": SECRET}, '"user:password"')],
)
async def test_a_credential_that_fits_no_scheme_is_explained(serve, credentials, said):
    (problem,) = (await serve(secured("bearer"), credentials=credentials)).problems
    assert said in problem and SECRET not in problem


async def test_oauth_gets_one_token_and_another_when_that_is_refused(serve, rest):
    for token in ("first", "second"):
        rest.reply("/token", body={"access_token": token, "expires_in": "3600"})
    api = await serve(secured("oauth"), oauth=CLIENT)
    await api.call()
    await api.call(name="open")
    rest.reply("/it", 401)
    assert not (await api.call())["isError"]
    sent = [each.headers["authorization"] for each in (*rest.asked("/it"), *rest.asked("/open"))]
    assert sent == ["Bearer first", "Bearer first", "Bearer second", None]
    asked = rest.asked("/token")[0]
    assert dict(parse_qsl(asked.body.decode())) == {
        "grant_type": "client_credentials",
        "scope": "read write",
    }
    assert asked.headers["authorization"] == f"Basic {base64.b64encode(b'bus:hush-hush').decode()}"


async def test_oauth_finds_the_token_url_of_an_issuer(serve, rest):
    with Rest() as issuer:
        about = {"issuer": f"{issuer.url}/realm", "token_endpoint": f"{issuer.url}/grant"}
        issuer.reply("/realm/.well-known/openid-configuration", body=about)
        issuer.reply("/grant", 401)
        issuer.reply("/grant", body={"access_token": "found"})
        await (await serve(getting(), oauth=CLIENT | {"issuer": about["issuer"]})).call()
    assert rest.last.headers["authorization"] == "Bearer found"
    assert b"client_secret=hush-hush" in issuer.last.body


async def test_secrets_in_the_url_are_hidden_and_a_tenant_is_not(serve, rest):
    base = "/bot123456:ABCDEFGHIJKLMNOPQRST"
    api = await serve(
        getting(), url=f"{rest.url}{base}?key=hush-hush", headers={"X-Org": "acme-corp"}
    )
    rest.reply(f"{base}/it", body=b"\xff", link=f"{base}/acme-corp?key=hush-hush")
    blob, note = (await api.call())["content"]
    assert blob["resource"]["uri"] == "file:///it" and note["text"].endswith(
        "/***/acme-corp?key=***"
    )


async def test_a_document_elsewhere_cannot_ask_for_the_client_secret(serve, rest):
    with Rest() as other:
        written = json.dumps(secured("oauth")).replace("/token", f"{other.url}/token")
        other.reply("/api.json", body=written)
        api = await serve(openapi=f"{other.url}/api.json", oauth=CLIENT)
        with pytest.raises(TransientError, match="needs a tokenUrl or an issuer"):
            await api.call()
    assert not other.asked("/token")


async def test_no_token_is_fetched_for_an_operation_that_takes_a_key(serve, rest):
    await (await serve(secured("header"), oauth=CLIENT, credentials={"header": SECRET})).call()
    assert [each.target for each in rest.seen] == ["/it"]


async def test_credentials_are_sent_if_the_document_does_not_say_where(serve, rest):
    await (await serve(secured(), credentials={"header": SECRET})).call()
    assert rest.last.headers["x-key"] == SECRET


async def test_a_call_without_a_token_is_not_sent(serve, rest):
    for _ in range(2):
        rest.reply("/token", 400, {"error": "invalid_client", "error_description": "hush-hush"})
    with pytest.raises(TransientError) as raised:
        await (await serve(secured("oauth"), oauth=CLIENT)).call()
    assert raised.value.changed_nothing and not rest.asked("/it")
    assert "HTTP 400, invalid_client" in str(raised.value) and "hush" not in str(raised.value)


async def test_a_document_elsewhere_is_fetched_without_the_credentials(serve, rest):
    with Rest() as other:
        other.reply("/api.json", 401)
        other.reply("/api.json", body=getting())
        api = await serve(openapi=f"{other.url}/api.json", headers={"X-Key": SECRET})
        await wait_for(lambda: api.tools)
    assert not any("x-key" in each.headers for each in other.seen)


@pytest.mark.parametrize("has_url", [True, False])
async def test_the_services_own_document_is_fetched_with_them(serve, rest, has_url):
    if not has_url:
        rest.reply("/api.json", 401)
    rest.reply("/api.json", body=json.dumps(getting()))
    url = rest.url if has_url else ""
    api = await serve(openapi=f"{rest.url}/api.json", url=url, headers={"X-Key": SECRET})
    assert api.tools and rest.last.headers["x-key"] == SECRET


async def test_a_private_authority_and_a_client_certificate(serve, tmp_path):
    ca = Authority(tmp_path)
    tls = {"ca": ca.path.name, "cert": ca.issue("bus").name}
    with Rest(ca.issue("api", LOOPBACK), ca.path) as private:
        assert not (await (await serve(getting(), url=private.url, tls=tls)).call())["isError"]
        with pytest.raises(TransientError):
            await (await serve(getting(), url=private.url)).call()
        assert len(private.seen) == 1
    (problem,) = (await serve(getting(), tls={"ca": "missing.pem"})).problems
    assert "missing.pem for TLS (No such file or directory)" in problem
