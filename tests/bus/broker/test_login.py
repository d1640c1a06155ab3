"""`[nats]` against real brokers that ask for TLS, certificates and credentials."""

import base64
import json
import secrets

import nkeys
import pytest
from cryptography import x509

from tests.rig import Broker, Rig, text
from tests.rig.services.authority import Authority
from tests.rig.setups.login import refusal, tls

USER = 'authorization { user: ada, password: "right-secret" }'
ADA = {"user": "ada", "password": "right-secret"}


async def test_calls_run_over_mutual_tls_and_each_mistake_is_named(tmp_path):
    ca, other = Authority(tmp_path), Authority(tmp_path, "other")
    broker = Broker(tmp_path / "broker", config=tls(ca, "verify: true") + USER)
    right = ADA | {"ca": ca.path.name, "cert": ca.issue("client").name}
    with Rig(tmp_path, broker) as rig:
        rig.adopt(broker)
        rig.config("[nats]\n" + "".join(f'{key} = "{value}"\n' for key, value in right.items()))
        worker = rig.worker("shapes.py")
        bridge = await rig.bridge().offers("echo")
        for change, words in [
            ({"password": "wrong-secret"}, "refused our credentials"),
            ({"ca": other.path.name}, "check ca"),
            ({"server_name": "elsewhere.test"}, "check server_name"),
            ({"cert": ""}, "wants a client certificate"),
            ({"cert": other.issue("client").name}, "refused our certificate"),
            ({"handshake_first": True}, "check handshake_first"),
        ]:
            assert words in await refusal(tmp_path, broker.url, **right | change)
        broker.kill()
        broker.start()
        await worker.logged("Reconnected")
        await bridge.logged("Reconnected")
        assert text(await bridge.call("echo", {"text": "hi"})) == "hi"
        assert "-secret" not in worker.log + bridge.log


async def test_a_broker_under_another_name_and_with_a_token(rig):
    ca = Authority(rig.folder)
    config = tls(ca, name=x509.DNSName("bus.test")) + 'authorization { token: "right-secret" }'
    broker = rig.adopt(Broker(rig.folder / "named", config=config))
    login = {"ca": str(ca.path), "server_name": "bus.test", "token": "right-secret"}
    assert await refusal(rig.folder, broker.url, **login) is None


async def test_tls_never_falls_back_to_plain_text(rig):
    assert "does not offer TLS" in await refusal(rig.folder, rig.nats, tls=True, **ADA)
    assert "does not offer TLS" in await refusal(rig.folder, rig.nats.replace("nats:", "tls:"))


def new_key(kind):
    return nkeys.from_seed(nkeys.encode_seed(secrets.token_bytes(32), kind))


def jwt(issuer, subject, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    parts = {"typ": "JWT", "alg": "ed25519-nkey"}, body | {"nats": claims | {"version": 2}}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


async def test_a_credentials_file(rig):
    operator, user = new_key(nkeys.PREFIX_BYTE_OPERATOR), new_key(nkeys.PREFIX_BYTE_USER)
    system, account = (new_key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(2))
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    stores = dict.fromkeys(("conn", "disk_storage", "streams", "consumer"), -1)
    accounts = {
        each.public_key.decode(): jwt(operator, each, type="account", limits=limits)
        for each, limits in [(system, {}), (account, unlimited | stores)]
    }
    config = f"""
        operator: "{jwt(operator, operator, type="operator")}"
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload: {json.dumps(accounts)}
    """
    broker = rig.adopt(Broker(rig.folder / "operated", config=config))

    async def refusal_of(seed):
        sections = {"NATS USER JWT": jwt(account, user, type="user", **unlimited)}
        sections["USER NKEY SEED"] = seed.decode()
        lines = (f"-----BEGIN {k}-----\r\n{v}\r\n------END {k}------" for k, v in sections.items())
        rig.write("ada.creds", "\r\n".join(lines))
        return await refusal(rig.folder, broker.url, credentials="ada.creds")

    assert await refusal_of(user.seed) is None
    assert "refused our credentials" in await refusal_of(new_key(nkeys.PREFIX_BYTE_USER).seed)
    assert "is damaged" in await refusal_of(b"SUA")


@pytest.mark.parametrize(
    ("login", "words"),
    [
        ({"pasword": "a-secret"}, "Did you mean 'password'"),
        ({"password": ["a-secret"]}, "in quotes"),
        ({"user": "ada"}, "go together"),
        (ADA | {"token": "a-secret"}, "only one of"),
        ({"key": "notes"}, "needs a certificate"),
        ({"ca": "absent.pem"}, "absent.pem"),
        ({"ca": "notes"}, "holds no certificate"),
        ({"cert": "notes"}, "not a PEM certificate"),
        ({"credentials": "notes"}, "not a credentials file"),
        ({"group": "Shop"}, "lower-case"),
    ],
)
async def test_settings_that_cannot_work_are_refused(rig, tmp_path, login, words):
    (tmp_path / "notes").write_text("a-secret")
    assert words in await refusal(tmp_path, rig.nats, **login)


async def test_a_password_in_the_url_is_never_shown(rig, tmp_path):
    url = rig.nats.replace("//", "//ada:a-secret,b-secret@")
    assert "Put them in [nats]" in await refusal(tmp_path, url)
