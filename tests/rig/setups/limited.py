"""A broker whose account has limits, and twenty tools to serve on it."""

import contextlib

from tests.rig import Broker, Rig, text
from toolbus.bus import Bus
from toolbus.config.config_file import Config

NAMES = [f"tool_{number}" for number in range(20)]
TOOLS = f"""
from toolbus_workers import Toolset

tools = Toolset()

def echo(said: str) -> str:
    "Gives its text back."
    return said

for name in {NAMES}:
    tools.tool(name=name)(echo)
"""


def account(jetstream="", connections=""):
    """Clients that give no credentials are in this account."""
    users = "users: [{user: app, password: app}]"
    settings = f"{users}, jetstream: {{{jetstream}}}, limits: {{{connections}}}"
    return f"accounts {{ APP: {{ {settings} }} }}\nno_auth_user: app"


@contextlib.asynccontextmanager
async def limited_rig(folder, program, config, jetstream=""):
    broker = Broker(folder / "broker", program, config, jetstream)
    with Rig(folder, broker) as rig:
        await rig.adopt(broker).logged("Server is ready")
        rig.write("tools.py", TOOLS)
        yield rig


@contextlib.asynccontextmanager
async def opened(rig, role="worker", **sections):
    bus = Bus(rig.nats, rig.namespace, Config(sections=sections), role)
    try:
        await bus.open(apply_settings=role == "bridge", patience=5)
        yield bus
    finally:
        await bus.close()


async def answer_all(bridge, names=NAMES, said="hi"):
    await bridge.offers(*names)
    for name in names:
        assert text(await bridge.call(name, {"said": said})) == said
