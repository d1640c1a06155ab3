"""Running `toolbus doctor`, and reading what it found."""

import json

from tests.rig import Broker


class Found:
    def __init__(self, status, findings):
        self.status, self.findings = status, findings

    def of(self, area, check=None):
        return [e for e in self.findings if e["area"] == area and check in (None, e["check"])]

    def says(self, area, status, words):
        return any(
            each["status"] == status and words in f"{each['message']} {each['fix']}"
            for each in self.of(area)
        )

    def __repr__(self):
        return json.dumps(self.findings, indent=1)


async def doctor(rig, *args, env=None):
    status, out, err = await rig.run("doctor", "--json", *rig.options, *args, env=env)
    assert err == "" and "hunter2" not in out
    report = json.loads(out)
    assert status == int(report["problems"] > 0)
    assert all(e["fix"] for e in report["findings"] if e["status"] in ("problem", "warning"))
    return Found(status, report["findings"])


async def own_broker(rig, name="nats-server", **settings):
    rig.broker = rig.adopt(Broker(rig.folder / f"broker-{len(rig.processes)}", name, **settings))
    rig.nats = rig.broker.url
    await rig.broker.logged("Server is ready")
