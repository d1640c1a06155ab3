"""Compares clocks with the broker's. Deadlines and turns are times of day."""

from collections.abc import Sequence

from toolbus.bus import Bus
from toolbus.maintenance import inspection
from toolbus.model.errors import BrokerError
from toolbus_cli.doctor.report import Area, Status

_NOTICEABLE = 0.5
"""The margin that an answer has before its deadline."""
_HARMFUL = 5.0


async def check(area: Area, bus: Bus, answering: Sequence[str]) -> None:
    """`answering` are the bridges that are known to run."""
    try:
        reading = await inspection.read_clock(bus.connection)
        if not _judge(area, "machine", "This machine", reading.ahead, reading.error):
            within = abs(reading.ahead) + reading.error
            area.add("machine", "ok", f"This machine is within {within:.3f} s of the broker.")
        if not bus.connection.server.has_jetstream:
            return
        processes = await inspection.process_clocks(bus.catalog.bucket.stream, reading.now)
    except BrokerError as error:
        fix = "Clear up the broker's problems, and give this user a bridge's rights."
        area.add("machine", "unchecked", f"Cannot read the clocks: {error}.", fix)
        return
    apart = [_judge(area, "processes", *each) for each in sorted(processes.items())]
    for bridge in (each for each in answering if each not in processes):
        said = f"{bridge} is running, but the broker stores none of its heartbeats."
        area.add("processes", "problem", said, "Clear up the broker's problems.")
    if not (processes or answering):
        said = "No bridge answers, and the broker has no recent heartbeat of a worker."
        area.add("processes", "unchecked", said)
    elif processes and not any(apart):
        said = f"Every running process ({len(processes)}) is within {_NOTICEABLE} s of the broker."
        area.add("processes", "ok", said)


def _judge(area: Area, check: str, who: str, ahead: float, error: float = 0.0) -> bool:
    """Returns whether the clock is off."""
    if (surely := abs(ahead) - error) < _NOTICEABLE:
        return False
    status: Status = "problem" if surely >= _HARMFUL else "warning"
    said = f"{who} is {abs(ahead):.1f} s {'ahead of' if ahead > 0 else 'behind'} the broker."
    area.add(check, status, said, "Keep both machines' clocks in step with NTP.")
    return True
