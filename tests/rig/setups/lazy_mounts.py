"""Mounts that are stopped when idle. Starts are counted in the servers' own journal."""

import psutil

from tests.rig import wait_for


def lazy(rig, name, **entry):
    return rig.server("sleepy_server.py", name, **{"lazy": True, "idleTimeout": "300ms"} | entry)


def starts(rig, server):
    return len(rig.journal(event="up", server=server))


def running(rig, server):
    return sum(psutil.pid_exists(each["pid"]) for each in rig.journal(event="up", server=server))


async def asleep(rig, *servers):
    await wait_for(lambda: all(starts(rig, each) and not running(rig, each) for each in servers))
