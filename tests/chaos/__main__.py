"""Send mixed calls while processes are killed and frozen, then check the promises."""

import argparse
import asyncio
import contextlib
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

from tests.chaos import footprint
from tests.chaos.callers import Callers, plan_calls
from tests.chaos.checker import Finding, check, repeats, tally
from tests.chaos.faults import Faults, plan_faults
from tests.chaos.fleet import BROKERS, Fleet
from tests.chaos.history import Call, History, runs_in
from tests.rig.tracebacks import watch

_SHOWN = 8


async def run(setup, folder, options):
    """Returns whether every promise held."""
    print(f"{setup}: {options.calls} calls, {options.faults} faults, seed {options.seed}")
    began = time.monotonic()
    with Fleet() as fleet:
        await fleet.start(folder, setup, options.without_claim, options.without_recognition)
        idle = await footprint.measure(fleet)
        history = await make_history(fleet, options)
        (folder / "history.json").write_bytes(msgspec.json.encode(history))
        results = tally(history).most_common()
        faults = Counter(f"{f.target.split()[0]} {f.action}s" for f in history.faults)
        print("  faults:", ", ".join(f"{count} {kind}" for kind, count in sorted(faults.items())))
        print("  calls:", ", ".join(f"{count} {result}" for result, count in results))
        print("  sent again without a key:", repeats(history))
        report(findings := check(history))
        await fleet.is_whole()
        after = await footprint.settle(fleet, idle, history)
        for line in footprint.describe(idle, after, history):
            print(f"  {line}")
        remains = footprint.leftovers(idle, after, history)
        remains += [Finding("crash", crash) for crash in watch.unexpected()]
        report(remains)
    passed = not findings and not remains
    print(f"{setup}: {'passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s")
    return passed


async def make_history(fleet, options):
    ports = {name: bridge.port for name, bridge in fleet.named("bridge").items()}
    callers, faults = Callers(ports, options.seed), Faults(fleet.processes)
    async with asyncio.TaskGroup() as group:
        # The first fault leaves nothing to chance: it kills a worker in the middle of a write.
        first = Call("call-first", "write", seconds=3, keyed=True)
        group.create_task(callers.send(first))
        (start,) = await fleet.rig.noted(token=first.token)
        workers = fleet.named("worker")
        victim = next(name for name, worker in workers.items() if worker.pid == start["pid"])
        await faults.inflict("kill", victim, 0)
        survivors = {"bridge 0", "worker 1" if victim == "worker 0" else "worker 0"}
        planned = plan_faults(options.seed, options.faults - 1, list(fleet.processes), survivors)
        seconds = 3 + max((fault.at for fault in planned), default=0)
        calls = plan_calls(options.seed, max(1, options.calls - 1), seconds)
        # Nor does this call, whose client times out in the middle of a write.
        calls[0] = Call("call-impatient", "write", seconds=2, timeout=1)
        group.create_task(faults.inflict_all(planned))
        group.create_task(callers.send_all(calls))
    # A worker that has just thawed, or a call that has lost its caller, may still do harm.
    await asyncio.sleep(5)
    return History([first, *calls], runs_in(fleet.rig.journal()), faults.log)


def report(findings):
    by_kind = defaultdict(list)
    for kind, detail in findings:
        by_kind[kind].append(detail)
    for kind, details in by_kind.items():
        print(f"  FOUND {kind}: {len(details)}", *details[:_SHOWN], sep="\n    ")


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
    add("--calls", type=positive, default=10_000)
    add("--faults", type=positive, default=100, help="about one every two seconds")
    add("--seed", type=int, default=1)
    add("--keep", type=Path, metavar="DIR", help="keep logs, journal and history under DIR")
    add("--without-claim", action="store_true", help="break the workers: the run must fail")
    add(
        "--without-recognition", action="store_true", help="set repeat_window = 0: it must fail too"
    )
    return parser.parse_args()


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
    sys.exit(0 if asyncio.run(main(parse())) else 1)
