"""The latest report on each tool version: stored in the broker, and copied by every bridge."""

import asyncio
import contextlib
import logging
from collections.abc import Container
from enum import StrEnum
from typing import Any

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import Connection
from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.errors import BrokerError
from toolbus.model.names import tool_scope
from toolbus_bridge.catalog.feed import until_reconnect
from toolbus_bridge.catalog.listing import CatalogEntry

log = logging.getLogger(__name__)

META = "toolbus/check"
_REREAD_EVERY = 300.0


class CheckStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    BLOCKED = "blocked"
    """A role, an approval, a limit or a missing worker kept the call from the tool."""

    @classmethod
    def worst(cls, found: Container["CheckStatus"]) -> "CheckStatus":
        return next((each for each in (cls.FAILED, cls.BLOCKED) if each in found), cls.PASSED)


class CaseResult(Record):
    case: str
    status: CheckStatus
    seconds: float
    detail: str = ""


class CheckReport(Record):
    basis: str
    """The tool's `report_basis` when it was checked."""
    by: str
    at: float
    findings: tuple[CaseResult, ...] = ()
    rounds: int = 0
    """How often a bridge has taken it up by itself."""
    resume_at: float | None = None
    """Set while it is unfinished: when any bridge may go on with it."""

    @property
    def status(self) -> CheckStatus:
        return CheckStatus.worst({each.status for each in self.findings})

    @property
    def summary(self) -> dict[str, Any]:
        """It holds no free text, which would reach a model past a pin."""
        passed = sum(each.status is CheckStatus.PASSED for each in self.findings)
        return {"status": self.status, "passed": passed, "cases": len(self.findings)}


_reports: Codec[CheckReport] = Codec(CheckReport)


class CheckReports:
    def __init__(self, bucket: Bucket, connection: Connection) -> None:
        self._bucket = bucket
        self._connection = connection
        self._known: dict[str, CheckReport] = {}

    def entry(self, tool: CatalogEntry) -> CheckReport | None:
        """What this bridge's copy holds on the tool as it is now, even a bare claim."""
        if not tool.definition.examples:
            return None
        report = self._known.get(tool.definition.key)
        return report if report and report.basis == tool.report_basis else None

    def of(self, tool: CatalogEntry) -> CheckReport | None:
        return report if (report := self.entry(tool)) and report.findings else None

    def listing(self, tool: CatalogEntry) -> dict[str, Any]:
        """The tool's listing, with the summary of its report."""
        listing = tool.listing()
        if not (report := self.of(tool)):
            return listing
        return listing | {"_meta": {**(listing.get("_meta") or {}), META: report.summary}}

    async def read(self, tool: CatalogEntry) -> int:
        """Bring the copy up to date for one tool. Returns the revision, for `swap`."""
        key = tool.definition.key
        stored = await self._bucket.get_latest(key)
        self._take(key, stored.data if stored else b"")
        return stored.sequence if stored else 0

    async def swap(self, tool: CatalogEntry, report: CheckReport, revision: int) -> int | None:
        written = await self._bucket.swap(tool.definition.key, codec.encode(report), revision)
        if written:
            self._known[tool.definition.key] = report
        return written

    async def put(self, tool: CatalogEntry, report: CheckReport) -> None:
        await self._bucket.put(tool.definition.key, codec.encode(report))
        self._known[tool.definition.key] = report

    async def forget(self, tool: str) -> None:
        for key in await self._bucket.keys(f"{tool_scope(tool)}.>"):
            await self._bucket.put(key, b"")  # Other bridges would not see a removal.
            self._known.pop(key, None)

    async def follow(self) -> None:
        while True:
            with contextlib.suppress(BrokerError, TimeoutError):
                await self._watch()
            await asyncio.sleep(1)

    async def _watch(self) -> None:
        async with until_reconnect(self._connection, _REREAD_EVERY), self._bucket.watch() as feed:
            lost = set(self._known)
            async for change in feed:
                if change is None:  # What the snapshot lacked, the broker has lost.
                    self._known = {k: v for k, v in self._known.items() if k not in lost}
                    continue
                lost.discard(change.key)
                with contextlib.suppress(BrokerError):
                    self._take(change.key, self._bucket.opened(change))

    def _take(self, key: str, data: bytes) -> None:
        self._known.pop(key, None)
        try:
            if data:
                self._known[key] = _reports.decode(data)
        except FormatError as error:
            log.warning("Ignored the report on %s: %s.", key, error)
