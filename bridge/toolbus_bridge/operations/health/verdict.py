"""Whether the bus is healthy. The console and `toolbus status` both show this one verdict.

It is `ok` only if everything could be read and nothing was found. Whatever cannot be read becomes
a finding, so there is a verdict even while the broker is away.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import TypeVar, get_args

from msgspec import Struct

from toolbus.broker.connection import Connection
from toolbus.concurrency.bulk_reads import SharedRead
from toolbus.model.codec import FormatError
from toolbus.model.errors import BrokerError, FullError
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.observers.stats.recorder import Recorder
from toolbus_bridge.operations.broker_state import FRESH_FOR
from toolbus_bridge.operations.checks.self_tests import SelfTests
from toolbus_bridge.operations.diagnosis.waiting import count
from toolbus_bridge.operations.health import findings
from toolbus_bridge.operations.health.examination import Level
from toolbus_bridge.operations.health.findings import Finding
from toolbus_bridge.operations.health.tools import ToolInspector
from toolbus_bridge.operations.health.troubles import FleetTroubles, TroubleExchange
from toolbus_bridge.operations.metrics import alerts
from toolbus_bridge.operations.metrics.gauges import GaugeReader

log = logging.getLogger(__name__)

T = TypeVar("T")
_PATIENCE = 8.0
_COSTLY_FROM = 100
"""With fewer tools a verdict costs so little that only requests that overlap share one."""
_HEADLINES = {
    "broker_away": "The broker is away",
    "broker_limit": "The broker has reached a limit",
}
"""What explains all else that is wrong."""


class Verdict(Struct):
    """Whether the bus is healthy, and if not, why."""

    level: Level
    """That of its worst finding, or `ok`."""
    healthy: bool
    """True at the levels `ok` and `warning`, where all is known and no call is refused."""
    headline: str
    findings: list[Finding]
    """Worst first."""


@dataclass
class Assessor:
    _connection: Connection
    _catalog: LocalCatalog
    _troubles: TroubleExchange
    _tools: ToolInspector
    _gauges: GaugeReader
    _recorder: Recorder
    _self_tests: SelfTests

    def __post_init__(self) -> None:
        self.verdict = SharedRead(self._assess, 0.0)
        """Await a call of it."""

    def expire(self) -> None:
        """An operator has acted, and must not be shown how things stood before."""
        self.verdict.expire()
        self._tools.expire()

    async def _assess(self) -> Verdict:
        catalog, found = self._catalog, list[Finding]()
        fleet = examined = firing = None
        if self._connection.is_up:
            fleet, examined, firing = await asyncio.gather(
                _read("The other bridges' troubles", self._troubles.of_all(), found),
                _read("The tools' health", self._tools.examine(catalog.known), found),
                _read("The alerts", self._alerts(), found),
            )
        fleet = fleet or FleetTroubles(self._troubles.own)
        names = {each.link.tool for each in catalog.known}
        self.verdict.fresh_for = FRESH_FOR if len(names) >= _COSTLY_FROM else 0.0
        if not self._connection.is_up:
            found = [findings.broker_away(), *findings.of_refusals(fleet, names)]
            return _judged(found, len(names))
        found += findings.of_bridges(fleet, catalog.presence)
        if examined is None:
            found += findings.of_refusals(fleet, names)
        else:
            found += findings.of_tools(examined)
            found += findings.of_libraries(catalog, examined)
            if all(each.diagnosis.health.level == "off" for each in examined):
                found.append(findings.nothing_to_call(bool(examined)))
        # Prompts and resources are served by libraries, which have no health of their own.
        found += findings.of_refusals(fleet, (e.link.tool for e in catalog.libraries))
        found += findings.of_problems(catalog, list(found))
        found += findings.of_self_tests(self._self_tests.problems)
        found += findings.of_alerts(firing or (), list(found))
        return _judged(found, len(names))

    async def _alerts(self) -> list[alerts.FiringAlert]:
        with contextlib.suppress(FullError):
            await self._recorder.store_counts()
        gauges = await self._gauges.read()
        recent = await self._recorder.history.read(alerts.LOOK_BACK)
        return list(alerts.firing(gauges, recent.summary))


async def _read(what: str, reading: Awaitable[T], found: list[Finding]) -> T | None:
    try:
        return await asyncio.wait_for(reading, _PATIENCE)
    except (BrokerError, FormatError) as error:
        found.append(findings.unread(what, str(error)))
    except TimeoutError:
        found.append(findings.unread(what, f"the broker did not answer in {_PATIENCE:g} s"))
    except Exception:  # The other findings are still wanted, and may say what led to this.
        log.exception("%s could not be read.", what)
        found.append(findings.unread(what, "the bridge met an error, which its log has"))
    return None


def _judged(found: list[Finding], tools: int) -> Verdict:
    found.sort(key=lambda each: get_args(Level).index(each.level))
    level = found[0].level if found else "ok"
    return Verdict(level, level in ("ok", "warning"), _headline(found, tools), found)


def _headline(found: Sequence[Finding], tools: int) -> str:
    if not found:
        return "Nothing needs attention"
    worst = found[0]
    if worst.kind in _HEADLINES:
        return _HEADLINES[worst.kind]
    if worst.level == "unknown":
        return "Part of the bus cannot be seen"
    if worst.level == "off":
        return "No tool can be called" if tools else "No tool is registered yet"
    if worst.tools and (ailing := len({tool for each in found for tool in each.tools})) <= tools:
        return f"{ailing:,} of {count(tools, 'tool')} need{'s' * (ailing == 1)} attention"
    if worst.kind == "alert":
        firing = sum(each.kind == "alert" for each in found)
        return f"{count(firing, 'alert')} {'is' if firing == 1 else 'are'} firing"
    return f"{count(len(found), 'problem')} need{'s' * (len(found) == 1)} attention"
