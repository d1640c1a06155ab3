"""Logging in to a broker that asks for TLS or credentials."""

from tests.rig.services.authority import LOOPBACK
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError


def tls(ca, more="", name=LOOPBACK):
    own = ca.issue("broker", name)
    return f'tls {{cert_file: "{own}", key_file: "{own}", ca_file: "{ca.path}"\n{more}}}\n'


async def refusal(folder, url, **login):
    """Why a process with these settings does not start, or None if it does."""
    config = Config(folder / "toolbus.toml", {"nats": login})
    try:
        bus = Bus(url, "bus", config, "bridge")
        try:
            await bus.open(apply_settings=False, patience=20)
        finally:
            await bus.close()
    except SetupError as error:
        assert "-secret" not in str(error)
        return str(error)
    return None
