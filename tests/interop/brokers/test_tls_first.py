"""A broker that begins with the TLS handshake, as 2.9 cannot."""

from tests.rig import Broker
from tests.rig.services.authority import Authority
from tests.rig.setups.login import refusal, tls


async def test_handshake_first_with_a_client_certificate(rig):
    ca = Authority(rig.folder)
    config = tls(ca, "verify: true, handshake_first: true")
    broker = rig.adopt(Broker(rig.folder / "first", "nats-server-current", config))
    login = {"ca": str(ca.path), "cert": str(ca.issue("client")), "handshake_first": True}
    assert await refusal(rig.folder, broker.url, **login) is None
