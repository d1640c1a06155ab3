"""What a well-signed JWT must also be: an access token, with our scopes and the file's roles.

The providers' tokens here are made up, with the claims that set their kinds apart.
"""

import jwt
import pytest
from mcp.client.auth.utils import extract_field_from_www_auth

from tests.rig.clients import bearer, http_client, modern
from tests.rig.services.issuer import AUDIENCE, Issuer
from toolbus.config.config_file import Config
from toolbus_bridge.access.credentials import Credentials
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.access.tokens import UnknownCallerError

URL = "https://tools.test/mcp"
ENTRA = {"tid": "t", "uti": "u", "oid": "o", "ver": "2.0"}
ENTRA_APP = ENTRA | {"azp": "app", "azpacr": "1", "roles": ["reader"]}
ACCESS_TOKENS = {
    "RFC 9068": {"header": "at+jwt", "auth_time": 1},
    "RFC 9068, in full": {"header": "application/AT+JWT", "nonce": "n"},
    "Keycloak before 25": {"typ": "Bearer", "azp": AUDIENCE, "nonce": "n", "sid": "s"},
    "Auth0": {"azp": "app", "scope": "openid", "aud": [AUDIENCE, "https://id.test/userinfo"]},
    "Auth0, for a machine": {"azp": "app", "gty": "client-credentials"},
    "Okta": {"cid": "app", "uid": "u", "scp": ["openid"], "auth_time": 1},
    "Entra": ENTRA | {"azp": AUDIENCE, "scp": "use", "preferred_username": "a", "sid": "s"},
    "Entra, for an application": ENTRA_APP,
    "Entra v1, for an application": ENTRA | {"appid": "app", "appidacr": "1"},
    "Azure AD B2C": {"azp": "app", "scp": "use", "nonce": "n"},
    "Cognito": {"token_use": "access", "aud": None, "client_id": AUDIENCE, "auth_time": 1},
    "Cognito, for a resource": {"token_use": "access", "aud": URL, "client_id": "app"},
    "Google, for a service account": {"azp": "1078", "email": "a@b", "email_verified": True},
    "GitHub Actions": {"sub": "repo:a/b:ref:refs/heads/main", "repository": "a/b"},
    "a session's, for our URL": {"aud": URL, "sid": "s"},
}
ID_TOKENS = {
    "with a nonce": {"nonce": "n"},
    "of a client that a URL names": {"aud": URL, "nonce": "n"},
    "of a hybrid flow": {"c_hash": "h", "scope": "openid"},
    "typed": {"header": "id_token+jwt"},
    "Keycloak": {"typ": "ID", "azp": "app"},
    "Auth0": {"sid": "s", "nickname": "ada"},
    "Okta": {"at_hash": "h", "amr": ["pwd"], "idp": "i", "auth_time": 1},
    "Entra": ENTRA | {"roles": ["reader"]},
    "Cognito": {"token_use": "id"},
    "Google": {"azp": AUDIENCE, "email": "a@b"},
}
OTHER_TOKENS = {
    "logout": {"header": "logout+jwt", "sid": "s"},
    "Keycloak's refresh": {"typ": "Refresh", "scope": "openid"},
    "Cognito's, of another client": {"token_use": "access", "aud": None, "client_id": "other"},
    "Cognito's, for another resource": {"token_use": "access", "aud": "x", "client_id": AUDIENCE},
    "for no audience": {"aud": None, "client_id": AUDIENCE},
}


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def identify(issuer, tmp_path, monkeypatch):
    # The issuer speaks plain HTTP, and loading the system's certificates is slow.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))

    def check(claims, toml=""):
        audiences = issuer.toml.replace(f'"{AUDIENCE}"', f'["{AUDIENCE}", "{URL}"]')
        (path := tmp_path / "toolbus.toml").write_text(f"{audiences}{toml}\n[roles.reader]")
        rules, claims = Rules(Config.load(path)), dict(claims)
        header = {"kid": "first", "typ": claims.pop("header", "JWT")}
        claims = jwt.decode(issuer.token(**claims), options={"verify_signature": False})
        token = jwt.encode(claims, issuer.private["first"], "ES256", header)
        return Credentials(lambda: rules).identify(f"Bearer {token}", None)

    return check


@pytest.mark.parametrize("kind", ACCESS_TOKENS)
async def test_access_tokens_of_each_provider_are_taken(identify, kind):
    assert (await identify(ACCESS_TOKENS[kind])).name.startswith("jwt:")


@pytest.mark.parametrize("kind", ID_TOKENS)
async def test_an_id_token_is_refused_unless_the_file_accepts_them(identify, kind):
    with pytest.raises(UnknownCallerError, match=r"is an ID token.*access token"):
        await identify(ID_TOKENS[kind])
    assert await identify(ID_TOKENS[kind], "accept_id_tokens = true")


async def test_an_issuer_that_signs_users_in_must_mark_its_access_tokens(
    issuer, identify, monkeypatch
):
    """Without a nonce, the ID token of a certified provider can hold the required claims alone."""
    about = issuer.documents["/.well-known/openid-configuration"]
    monkeypatch.setitem(about, "id_token_signing_alg_values_supported", ["ES256"])
    assert await identify(ACCESS_TOKENS["GitHub Actions"])
    monkeypatch.setitem(about, "authorization_endpoint", f"{issuer.url}/auth")
    with pytest.raises(UnknownCallerError, match="is an ID token"):
        await identify({})
    for kind in ACCESS_TOKENS.keys() - {"GitHub Actions"}:
        assert await identify(ACCESS_TOKENS[kind]), kind


@pytest.mark.parametrize("kind", OTHER_TOKENS)
async def test_a_token_for_something_else_is_always_refused(identify, kind):
    for toml in ("", "accept_id_tokens = true"):
        with pytest.raises(UnknownCallerError, match=r"not an access token|aud"):
            await identify(OTHER_TOKENS[kind], toml)


@pytest.mark.parametrize("odd", [[], {}, 7, None, [[]]])
async def test_claims_of_an_odd_type_get_a_plain_refusal(identify, odd):
    claims = dict.fromkeys(("typ", "token_use", "azp", "scope", "scp", "_claim_names"), odd)
    with pytest.raises(UnknownCallerError):
        await identify(claims, 'scopes = ["use"]')


@pytest.mark.parametrize(
    ("scopes", "enough", "too_little"),
    [
        (["a", "b"], {"scope": "b c a"}, {"scope": "a"}),
        (["use"], {"scope": ["use"]}, {"scope": "user misuse"}),
        (["use"], {"scp": ["use"]}, {}),
        (["use"], {"scp": "other use"}, {"roles": ["use"]}),
        (["openid", "email", "offline_access", "use"], {"scp": "use"}, {"scp": "openid email"}),
        (["api://bus/use"], {"scp": "use"}, {"scope": "use"}),
        ([f"{AUDIENCE}/use"], {"scp": "use"}, {"scp": ["use"]}),
        (["tools/use"], {"scope": "tools/use"}, {"scp": "use"}),
        (["api://bus/.default", "b"], {"scp": "b"}, {"scp": "a"}),
        (["api://bus/use"], ENTRA_APP, ENTRA_APP | {"scp": "other"}),
    ],
)
async def test_a_token_needs_the_scopes_that_are_advertised(identify, scopes, enough, too_little):
    assert await identify(enough, f"scopes = {scopes}")
    with pytest.raises(UnknownCallerError, match="lacks"):
        await identify(too_little, f"scopes = {scopes}")


async def test_of_scopes_that_are_roles_one_is_enough(identify):
    toml = 'scopes = ["use", "reader", "writer"]\nroles_claim = "scope"\n[roles.writer]'
    assert (await identify({"scope": "use reader"}, toml)).claimed == ("reader",)
    for scope in ("use", "reader writer"):
        with pytest.raises(UnknownCallerError, match="lacks"):
            await identify({"scope": scope}, toml)


async def test_groups_that_did_not_fit_in_the_token_are_reported(identify, caplog):
    await identify({"_claim_names": {"groups": "src1"}}, 'roles_claim = "groups"')
    assert "left groups out" in caplog.text


async def test_over_http(rig, issuer):
    toml = issuer.toml + 'scopes = ["use"]\n[callers.root]\ntokens = ["root"]\nroles = ["operator"]'
    rig.config(toml)
    bridge = await rig.bridge(token="root").offers()
    headers, body = modern("tools/list", {})
    claiming = bearer(issuer.token(scope="use", roles=["operator"]))
    async with http_client(base_url=bridge.base) as http:
        assert (await http.get("/admin/dead", headers=claiming)).status_code == 403
        assert (await http.get("/healthz", headers=claiming)).json() == {"status": "ok"}
        await bridge.logged("[roles.operator]")

        narrow = await http.post("/mcp", json=body, headers=headers | bearer(issuer.token()))
        fields = [extract_field_from_www_auth(narrow, name) for name in ("error", "scope")]
        assert (narrow.status_code, fields) == (403, ["insufficient_scope", "use"])
        assert extract_field_from_www_auth(narrow, "resource_metadata")

        identity = bearer(issuer.token(at_hash="h"))
        refused = await http.post("/mcp", json=body, headers=headers | identity)
        assert extract_field_from_www_auth(refused, "error") == "invalid_token"
        assert refused.status_code == 401

        rig.config(toml + "\n[roles.operator]")
        await bridge.logged("Reloaded callers")
        assert (await http.get("/admin/dead", headers=claiming)).status_code == 200
