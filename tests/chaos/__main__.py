"""Send mixed calls while processes, links, the disk and other callers misbehave.

Then check the promises.
"""

import argparse
import asyncio
import contextlib
import gc
import itertools
import os
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import uvloop

from tests.chaos import footprint, report
from tests.chaos.callers import Callers, plan_calls
from tests.chaos.checker import check
from tests.chaos.faults import Faults, disk_for
from tests.chaos.fleet import BROKERS, Fleet
from tests.chaos.history import MIXED, SETTLING, Call, Finding, History, runs_in
from tests.chaos.schedule import EVERY, KINDS, plan_faults
from tests.rig.tracebacks import watch

PROGRESS_EVERY = 30
_FILLS_A_SECOND = 60e6


async def run(setup, folder, options):
    """Returns whether every promise held."""
    print(f"{setup}: {options.calls} calls, {options.faults} faults, seed {options.seed}")
    began, history = time.monotonic(), History([], [], [])
    with Fleet(disk=disk_for(options.calls)) as fleet:
        await fleet.start(folder, setup, options)
        idle = await footprint.measure(fleet)
        try:
            await make_history(history, fleet, options)
        finally:
            history.runs = runs_in(fleet.rig.journal())
            report.keep_history(folder, history, fleet)
        for line in report.figures(history):
            print(f"  {line}")
        findings = check(history)
        print(f"  broken promises and other findings: {len(findings)}")
        report.show(findings)
        report.keep_findings(folder, history, findings)
        await fleet.is_whole()
        after = await footprint.settle(fleet, idle, history)
        for line in footprint.describe(idle, after, history):
            print(f"  {line}")
        remains = footprint.leftovers(idle, after, history)
        remains += [Finding("crash", crash) for crash in watch.unexpected()]
        remains += [Finding("link without a relay", name) for name in fleet.bypassing()]
        report.show(remains)
        report.keep_findings(folder, history, remains)
    passed = not findings and not remains
    print(f"{setup}: {'passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s")
    return passed


async def make_history(history, fleet, options):
    """Fills in `history` as it goes, so that a run which is cut short leaves one too."""
    ports = {name: bridge.port for name, bridge in fleet.named("bridge").items()}
    callers = Callers(ports, options.seed)
    async with asyncio.TaskGroup() as group:
        faults = Faults(fleet, callers, history, group)
        # The first fault leaves nothing to chance: it kills a worker in the middle of a write.
        history.calls.append(first := Call("call-first", "write", seconds=3, keyed=True))
        group.create_task(callers.send(first))
        (start,) = await fleet.rig.noted(token=first.token)
        workers = fleet.named("worker")
        victim = next(name for name, worker in workers.items() if worker.pid == start["pid"])
        if "kill" in options.kinds:
            await faults.inflict("kill", victim, 0)
        # Nor does the second, which has the time to meet an order at every point.
        if "aimed-kill" in options.kinds and len(history.faults) < options.faults:
            await asyncio.sleep(SETTLING)
            await fleet.is_whole()
            await faults.aim_kill(victim, 4, patience=24)
        survivors = {"bridge 0", "worker 1" if victim == "worker 0" else "worker 0"}
        count, names = options.faults - len(history.faults), list(fleet.processes)
        pace = (options.every, max(3.0, fleet.disk / _FILLS_A_SECOND))
        planned = plan_faults(options.seed, count, names, survivors, options.kinds, *pace)
        seconds = 3 + max((fault.at for fault in planned), default=0)
        calls = plan_calls(options.seed, max(1, options.calls - 1), seconds)
        # Nor does this call, whose client times out in the middle of a write.
        calls[0] = Call("call-impatient", "write", seconds=2, timeout=1)
        history.calls += calls
        gc.freeze()  # A collection that went through them all would hold up the callers.
        progress = asyncio.ensure_future(show_progress(history, seconds))
        group.create_task(faults.inflict_all(planned))
        group.create_task(callers.send_all(calls))
    progress.cancel()
    # A worker that has just thawed, or a call that has lost its caller, may still do harm.
    await asyncio.sleep(5)


async def show_progress(history, seconds):
    for passed in itertools.count(PROGRESS_EVERY, PROGRESS_EVERY):
        await asyncio.sleep(PROGRESS_EVERY)
        ends = (c.requests[-1].answer for c in history.calls if c.caller == MIXED and c.requests)
        results = Counter(answer.error or "success" for answer in ends if answer)
        said = f"{len(history.faults)} faults; {report.listed(results)}"
        print(f"  {passed} of {seconds:.0f} s: {said}; load {os.getloadavg()[0]:.1f}")
        gc.freeze()


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add(
        "--setup",
        choices=[*BROKERS, "both"],
        default="both",
        help="the oldest nats-server as one server, or a current one as a cluster of three",
    )
    add("--calls", type=positive, default=10_000, help="the calls of a fault come on top")
    add("--faults", type=positive, default=100)
    add("--every", type=float, default=EVERY, help="seconds between faults; the calls keep step")
    add("--kinds", nargs="+", choices=KINDS, default=KINDS, help="of fault; by default, all")
    add("--seed", type=int, default=1)
    add("--keep", type=Path, metavar="DIR", help="keep logs and data; start at findings.txt")
    add("--without-claim", action="store_true", help="break the workers: the run must fail")
    add(
        "--without-recognition", action="store_true", help="set repeat_window = 0: it must fail too"
    )
    add("--without-step-keys", action="store_true", help="forget an order's steps: so must this")
    options = parser.parse_args()
    if set(options.kinds) == {"partition"} and options.setup != "cluster":
        parser.error("a partition needs --setup cluster")
    return options


async def main(options):
    # Cancelling unwinds the run, which ends its processes.
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, asyncio.current_task().cancel)
    passed = []
    for setup in BROKERS if options.setup == "both" else [options.setup]:
        with contextlib.ExitStack() as stack:
            if options.keep:
                options.keep.mkdir(parents=True, exist_ok=True)
                folder = tempfile.mkdtemp(prefix=f"{setup}-", dir=options.keep.resolve())
                print(f"Keeping logs in {folder}")
            else:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="toolbus-chaos-"))
            passed.append(await run(setup, Path(folder), options))
    return all(passed)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    # A flood has thousands of connections open at once.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_000)), hard))
    sys.exit(0 if uvloop.run(main(parse())) else 1)
