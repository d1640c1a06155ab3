"""Carries out the faults, and notes whether each one bit."""

import asyncio
import contextlib
import itertools
import time

from tests.chaos.ambush import Ambush
from tests.chaos.foreign import foreign_stream
from tests.chaos.history import CROWDED_TOOLS, ORDER, Call, Fault
from tests.chaos.links import SLOW
from tests.chaos.schedule import AIMING, CALM, NEED_A_BUS
from toolbus.stores.budgets import SHARES

BULKY = 400_000
_FLOOD, _FLOODS_WITHIN = 600, 3.0
"""Far more calls than the workers can hold, but not faster than two cores can take them in."""
_QUIET_EVERY = 0.5
_HOARDERS = 4
_LEFT_BY_A_HOARD = SHARES["ledger"].budget / 100 / 7
"""Of the disk. A hoard through several bridges overshoots its three quarters of the ledger's
budget, and then only the seventh that no tool can take is left."""
_KEPT_BY_FAULTS = 2_000_000 + 6 * BULKY
"""The endings of floods and ambushes, and bulky results that a bridge was kept from dropping."""
_ENDING = 700
_UNSWEPT = 20_000
"""How many calls a run makes in the 11 minutes for which an ending without a key stays."""


def disk_for(calls):
    """A size at which the other calls fit into the ledger, however early results are hoarded."""
    endings = (calls + min(calls, _UNSWEPT)) / 2  # Half the calls have a key.
    return int((_KEPT_BY_FAULTS + _ENDING * endings) / _LEFT_BY_A_HOARD)


class Faults:
    def __init__(self, fleet, callers, history, group):
        """The faults, and the calls that they bring, become tasks of `group`."""
        self._fleet, self._callers, self._group = fleet, callers, group
        self._keyed = itertools.cycle([True, False])
        self._numbers = itertools.count()
        self._crowded = itertools.cycle(CROWDED_TOOLS)
        self._hoards_left = 0
        self._are_results_hoarded = False
        self._history = history
        self._filling = asyncio.Lock()

    async def inflict_all(self, planned):
        began = time.monotonic()
        self._hoards_left = sum(each.action == "hoard" for each in planned)
        for at, action, *details in planned:
            await asyncio.sleep(began + at - time.monotonic())
            if action in NEED_A_BUS and self._filling.locked():
                # The disk is full for longer than was planned, so the rest of the plan waits.
                async with self._filling:
                    began = time.monotonic() - at
            is_aimed = action == "aimed-kill"
            self._group.create_task(
                self.aim_kill(*details) if is_aimed else self.inflict(action, *details)
            )

    async def aim_kill(self, target, seconds, patience=AIMING):
        def send_order():
            call = self._call("ambushed", ORDER, keyed=next(self._keyed))
            self._group.create_task(self._callers.send(call))
            return call

        journal, pid = self._fleet.rig.folder / "journal", self._fleet.processes[target].pid
        with contextlib.closing(Ambush(journal, pid, send_order)) as ambush:
            await ambush.close_in(patience)
            await self.inflict("kill", target, seconds, is_aimed=True)

    async def inflict(self, action, target, seconds, is_aimed=False):
        pid = 0
        if process := self._fleet.processes.get(target):
            status, pid = process.popen.poll(), process.pid
            assert status is None, (
                f"{target} ended by itself, with {status}:\n{process.log[-3000:]}"
            )
        fault = Fault(action, target, pid, time.time(), time.time() + seconds, is_aimed=is_aimed)
        self._history.faults.append(fault)
        harm = {
            "kill": self._kill,
            "freeze": self._freeze,
            "partition": self._cut,
            "black-hole": self._cut,
            "slow-link": self._slow,
            "hoard": self._hoard,
            "full-disk": self._take_room,
            "flood": self._flood,
        }[action]
        async with harm(fault):
            await asyncio.sleep(seconds)
            fault.ended = time.time()

    @contextlib.asynccontextmanager
    async def _kill(self, fault):
        (process := self._fleet.processes[fault.target]).kill()
        yield
        process.start()

    @contextlib.asynccontextmanager
    async def _freeze(self, fault):
        (process := self._fleet.processes[fault.target]).freeze()
        yield
        process.thaw()

    @contextlib.asynccontextmanager
    async def _cut(self, fault):
        """A broker owns only its routes, so its clients still reach it."""
        self._fleet.links.harm(fault.target, "cut")
        yield
        fault.bit = self._fleet.links.mend(fault.target) > 0

    @contextlib.asynccontextmanager
    async def _slow(self, fault):
        """Ordinary calls would fit through the link, so bulky ones come with it."""
        self._fleet.links.harm(fault.target, "slow")
        is_bridge = fault.target.startswith("bridge")
        # As writes, their results would be a second hoard, and take what the first has left.
        tool = "bulky_read" if self._are_results_hoarded else "write"
        for _ in range(16 if is_bridge else 40):
            call = self._call("bulky", tool, padding=BULKY)
            self._group.create_task(self._callers.send(call, fault.target if is_bridge else None))
        yield
        fault.bit = self._fleet.links.mend(fault.target) >= SLOW

    @contextlib.asynccontextmanager
    async def _flood(self, fault):
        tool = next(self._crowded)

        def calls(caller, count, seconds):
            times = (seconds * number / count for number in range(count))
            return [self._call(caller, tool, at=at, seconds=CROWDED_TOOLS[tool]) for at in times]

        # The quiet caller goes on after the calm, when other faults meet the flood's backlog.
        quiet = calls("quiet", int(1.5 * CALM / _QUIET_EVERY), 1.5 * CALM)
        await self._callers.send_all(calls("flood", _FLOOD, _FLOODS_WITHIN) + quiet)
        yield

    @contextlib.asynccontextmanager
    async def _hoard(self, fault):
        """Have one tool keep bytes, until the bus refuses it or it was offered over its budget."""
        tool, part, details = "hoard_results", 0.5, {"swell": BULKY, "keyed": True}
        self._hoards_left -= 1
        # Results stay for a day, in the store that the ordinary calls fill too. So they come last.
        self._are_results_hoarded = self._hoards_left <= 0
        if not self._are_results_hoarded:
            tool, part, details = "hoard_letters", 0.08, {"padding": BULKY, "refusals": 1}
        offers = iter(range(int(part * self._fleet.disk / BULKY)))

        async def offer():
            for _ in offers:
                await self._callers.send(call := self._call("hoarder", tool, **details))
                if call.result == "unavailable":
                    return

        await asyncio.gather(*(offer() for _ in range(_HOARDERS)))
        yield

    @contextlib.asynccontextmanager
    async def _take_room(self, fault):
        """A stream that is not the bus's takes every free byte, and later gives them back."""
        brokers = self._fleet.named("broker")
        async with self._filling, contextlib.AsyncExitStack() as stack:
            streams = [
                await stack.enter_async_context(foreign_stream(name.replace(" ", "-"), broker.url))
                for name, broker in brokers.items()
            ]
            fault.bit = False
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(60):
                    fault.bit = all([await is_full.wait() for is_full in streams])
            yield
        fault.ended = time.time()

    def _call(self, caller, tool, **details):
        call = Call(f"{caller}-{next(self._numbers)}", tool, caller=caller, **details)
        self._history.calls.append(call)
        return call
