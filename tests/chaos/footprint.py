"""What the brokers store and the processes hold, when idle and again after the run."""

import asyncio
import contextlib
import time
from collections import Counter
from dataclasses import dataclass

import nats
import psutil

from tests.chaos.history import DEADLINE, Finding

SWEPT_WITHIN = 45.0
"""Two rounds of the bridges' sweeps."""
HEARTBEATS_KEPT = 160.0
"""A dead process's stays for 100 s in which the broker was well, and then until a sweep."""
MAX_GROWTH = 1.5
_HOUR = 3600


@dataclass
class Footprint:
    at: float
    messages: dict[str, int]
    consumers: int
    payload_expiries: list[int]
    memory: dict[str, int]
    stuck: tuple[str, ...] = ()
    """The state of each queue that holds calls."""
    sizes: tuple[tuple[str, int], ...] = ()
    """The largest stores, with their bytes."""


async def measure(fleet):
    namespace, messages, consumers, stuck = fleet.rig.namespace, Counter(), 0, ()
    sizes = Counter()
    async with fleet.rig.broker.jetstream() as jetstream:
        for stream in await jetstream.streams_info():
            if namespace not in stream.config.name:
                continue
            store = stream.config.name.partition(f"{namespace}_")[2].partition("~")[0]
            messages[store] += stream.state.messages
            sizes[store] += stream.state.bytes
            if store == "calls" and stream.state.messages:
                stuck += tuple([each async for each in _stuck(jetstream, stream.config.name)])
            consumers += stream.state.consumer_count
        payloads = await jetstream.stream_info(f"KV_{namespace}_payloads", subjects_filter=">")
    # A chunk's subject ends in <expiry>.<payload>.<number>.
    stored = {tuple(chunk.split(".")[-3:-1]) for chunk in payloads.state.subjects or ()}
    expiries = [int(expiry) for expiry, _ in stored]
    memory = {name: psutil.Process(p.pid).memory_info().rss for name, p in fleet.processes.items()}
    return Footprint(
        time.time(), messages, consumers, expiries, memory, stuck, (*sizes.most_common(6),)
    )


async def _stuck(jetstream, stream):
    held = (await jetstream.stream_info(stream, subjects_filter=">")).state.subjects or {}
    for each in await jetstream.consumers_info(stream):
        if count := held.get(each.config.filter_subject):
            yield (
                f"{each.name} holds {count}: delivered up to {each.delivered.stream_seq}, "
                f"acked up to {each.ack_floor.stream_seq}, {each.num_ack_pending} await an ack"
            )
    for subject, count in held.items():
        last = await jetstream.get_last_msg(stream, subject)
        yield f"{subject} holds {count}, up to {last.seq}: {last.data[:700]}"


async def settle(fleet, idle, history):
    """The footprint once nothing is left over, or else when the sweeps have had their time."""
    # A parked copy that a fault kept its bridge from deleting is swept only after its deadline.
    give_up = time.time() + DEADLINE + SWEPT_WITHIN
    while time.time() < give_up:
        with contextlib.suppress(nats.errors.Error):
            if not leftovers(idle, after := await measure(fleet), history):
                return after
        await asyncio.sleep(1)
    return await measure(fleet)


def leftovers(idle, after, history):
    kills = [f for f in history.faults if f.action == "kill" and not f.target.startswith("broker")]
    recent = sum(fault.began > after.at - HEARTBEATS_KEPT for fault in kills)
    expiries, calls = after.payload_expiries, history.calls
    failed = sum(call.result != "success" or call.was_repeated_without_key for call in calls)
    sizes = {
        "calls in the queue": (after.messages["calls"], 0),
        "catalog entries": (after.messages["catalog"], idle.messages["catalog"] + recent),
        # A bridge's old watch of the catalog lingers for a moment beside its new one.
        "consumers": (after.consumers, idle.consumers + 3),
        "dead letters": (after.messages["dead"], failed),
        "expired payloads": (sum(at < after.at - SWEPT_WITHIN for at in expiries), 0),
        "retained payloads": (sum(at > after.at + _HOUR for at in expiries), _retained(history)),
    }
    for name, size in after.memory.items():
        # A broker's memory follows what retention keeps.
        if not name.startswith("broker"):
            sizes[f"MiB in {name}"] = (size >> 20, int(idle.memory[name] * MAX_GROWTH) >> 20)
    return [
        Finding("left over", f"{size} {what}, where at most {most} are expected")
        for what, (size, most) in sizes.items()
        if size > most
    ]


def _retained(history):
    """Large results that a key or a task may still ask for, and large dead letters."""
    large = [call for call in history.calls if call.padding or call.swell]
    kept = {call.token for call in large if call.keyed or call.takes_tasks}
    results = sum(run.token in kept and bool(run.digest) for run in history.runs)
    return results + sum(call.result != "success" for call in large)


def describe(idle, after, history):
    killed = {fault.target for fault in history.faults if fault.action == "kill"}
    sizes = (f"{name} {idle.messages[name]} -> {size}" for name, size in after.messages.items())
    yield f"messages: {', '.join(sizes)}; consumers {idle.consumers} -> {after.consumers}"
    yield "MB: " + ", ".join(f"{name} {size / 1e6:.1f}" for name, size in after.sizes)
    yield from after.stuck
    retained = sum(at > after.at + _HOUR for at in after.payload_expiries)
    orphans = len(after.payload_expiries) - retained
    yield f"payloads: {retained} retained, {orphans} that expire within minutes"
    for name, size in after.memory.items():
        life = "" if name in killed else ", never killed"
        yield f"memory of {name}: {size >> 20} MiB, {size / idle.memory[name]:.2f} of idle{life}"
