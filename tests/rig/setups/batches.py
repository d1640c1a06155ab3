"""A file of calls to the tools of `scripted.py`, and `toolbus batch` on it."""

import json
from collections import Counter


def line(tool, tag, *steps, **more):
    script = {"script": {tool: list(steps)}} if steps else {}
    return {"tool": tool, "arguments": {"tag": tag, **script}, **more}


class Batch:
    """The tags of its calls start with its name, so that batches can share a rig."""

    def __init__(self, rig, bridge, name, token=None):
        self.rig, self.bridge, self.name, self.token = rig, bridge, name, token
        self.calls, self.state, self.output = (
            rig.folder / f"{name}.{ending}" for ending in ("jsonl", "jsonl.state", "results.jsonl")
        )

    def lines(self, tool, count, *steps, first=0):
        return [line(tool, f"{self.name} {n}", *steps) for n in range(first, first + count)]

    def write(self, lines):
        self.calls.write_text("".join(f"{json.dumps(each)}\n" for each in lines))
        return self

    def command(self, *options):
        token = ["--token", self.token] if self.token else []
        return ["batch", self.calls.name, "--url", self.bridge.url, *token, *map(str, options)]

    def start(self, *options):
        return self.rig.start(*self.command(*options))

    async def run(self, *options, env=None):
        """Its exit status, and all that it printed."""
        status, out, err = await self.rig.run(*self.command(*options), env=env)
        return status, err + out

    @property
    def results(self):
        whole = self.output.read_bytes().split(b"\n")[:-1] if self.output.exists() else []
        return sorted(map(json.loads, whole), key=lambda each: each["line"])

    @property
    def kinds(self):
        return [each.get("error", {}).get("kind") for each in self.results]

    @property
    def effects(self):
        """How often a tool has started, by tag."""
        tags = (each["tag"] for each in self.rig.journal(event="start"))
        return Counter(tag for tag in tags if tag.startswith(f"{self.name} "))

    def assert_each_ran_once(self, count):
        assert list(self.effects.values()) == [1] * count
        assert [each["line"] for each in self.results] == list(range(1, count + 1))
        assert self.kinds == [None] * count
