"""`toolbus dev`, started in a rig's folder."""

from tests.rig import FIXTURES, free_port
from tests.rig.rig import Bridge


async def dev(rig, *args, env=None):
    started = rig.start("dev", *args, "--nats-port", free_port(), env=env, kind=Bridge)
    await started.logged("is ready")
    return started


async def scripted(rig, *args):
    return await dev(rig, FIXTURES / "scripted.py", *args, env={"TOOLS": "write queued"})
