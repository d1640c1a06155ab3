"""A broker whose users are the ones that `toolbus nats-config` wrote."""

import contextlib
import subprocess

from tests.rig import TOOLBUS, Broker, Rig
from toolbus.bus import Bus
from toolbus.config.config_file import Config

CONFIG = """
[nats]
user = "${USER_NAME}"
password = "${PASSWORD}"
group = "${GROUP:-}"

[workers.shop]
tools = ["shop_*", "touch", "shelf.library", "shelf-annex.library"]
[workers.bank]
tools = ["bank_pay", "bank_echo", "notes_*", "notes_two.library"]

[limits.shared]
rate = "10/s"
[limits.private]
rate = "10/s"

[tools."*"]
backoff = "10ms"
[tools.shop_find]
idempotent = true
fallback = ["bank_pay"]
[tools.shop_paced]
limit = "shared"
[tools.shop_single]
concurrency = 1
concurrency_per_caller = 1
rate = "100/s"
[tools.shop_echo]
fallback = ["bank_echo"]
[tools.free_echo]
fallback = ["shop_echo"]
[tools.bank_pay]
limit = "shared"
"""
GROUPS = ("shop", "bank")
PASSWORDS = {f"NATS_PASSWORD_{user.upper()}": f"secret-of-{user}" for user in ("bridge", *GROUPS)}
LARGE = "x" * 1_500_000


def as_(user, **more):
    group = user if user in GROUPS else ""
    return {"USER_NAME": user, "PASSWORD": f"secret-of-{user}", "GROUP": group} | more


def written_users(folder, config=CONFIG):
    (folder / "toolbus.toml").write_text(config)
    command = [*TOOLBUS, "nats-config", "--namespace", "bus"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


@contextlib.contextmanager
def confined_rig(folder, program):
    # One more user, with every right, stands for workers that have not been confined yet.
    free = 'users: [{user: free, password: "secret-of-free"}, {'
    users = written_users(folder).replace("users: [{", free, 1)
    broker = Broker(folder / "broker", program, users, env=PASSWORDS)
    with Rig(folder, broker) as rig:
        rig.adopt(broker)
        rig.namespace = "bus"
        yield rig
    assert not any("secret-of" in process.log for process in rig.processes)


@contextlib.asynccontextmanager
async def joined(rig, user):
    group = user if user in GROUPS else ""
    login = {"user": user, "password": f"secret-of-{user}", "group": group}
    bus = Bus(rig.nats, rig.namespace, Config(sections={"nats": login}), "worker")
    await bus.open(apply_settings=False)
    try:
        yield bus
    finally:
        await bus.close()
