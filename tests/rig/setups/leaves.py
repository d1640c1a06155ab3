"""A hub with the JetStream domain `hub`, and a leaf node whose link to it can be broken."""

import contextlib
import json
import re

from tests.rig import Broker, Rig, free_port, wait_for
from tests.rig.proxy import Wire
from tests.rig.setups.confinement import PASSWORDS

CONFIG = '[nats]\ndomain = "${DOMAIN:-hub}"\n'
_USERS = re.compile(r'(users: \[{\s+user: "(\w+)".*?}\])', re.DOTALL)


@contextlib.asynccontextmanager
async def leaf_rig(folder, program, own_jetstream=True, users="", is_named=True):
    """Processes connect to the leaf. It has an account and a link for each of the hub's `users`."""
    link = Wire(port := free_port())
    await link.mend()
    address = f"127.0.0.1:{link.port}"
    listening = f'leafnodes {{ listen: 127.0.0.1:{port}, advertise: "{address}" }}\n{users}'
    hub = Broker(folder / "hub", program, listening, "domain: hub", PASSWORDS)
    blocks = {user: block for block, user in _USERS.findall(users)}
    remotes = [{"url": f"nats://{e}:secret-of-{e}@{address}", "account": e} for e in blocks]
    remotes = remotes or [{"url": f"nats://{address}"}]
    accounts = "".join(f"{user} {{\n{block}\n}}\n" for user, block in blocks.items())
    config = f"leafnodes {{ remotes: {json.dumps(remotes)} }}\naccounts {{\n{accounts}}}"
    config += "\nserver_name: leaf" if is_named else ""
    with Rig(folder, hub) as rig:
        await rig.adopt(hub).logged("Server is ready")
        jetstream = "domain: edge" if own_jetstream else None
        rig.leaf = rig.adopt(Broker(folder / "leaf", program, config, jetstream, PASSWORDS))
        rig.link, rig.nats = link, rig.leaf.url
        rig.config(CONFIG)
        linked = re.compile("JetStream (Not Extended|using domains)")
        await wait_for(lambda: len(linked.findall(rig.leaf.log)) >= len(remotes))
        try:
            yield rig
        finally:
            link.cut()
