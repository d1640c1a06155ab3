"""The tools and the workers, as operators see them."""

from collections import defaultdict

from msgspec.structs import asdict

from toolbus.bus import Bus
from toolbus.concurrency.bulk_reads import SharedRead
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.catalog.guards import Guards
from toolbus_bridge.catalog.listing import Listed
from toolbus_bridge.catalog.reports import Reports
from toolbus_bridge.mcp.results import timestamp
from toolbus_bridge.model.retirement import Stage
from toolbus_bridge.operations import provenance
from toolbus_bridge.operations.broker_state import (
    FRESH_FOR,
    BrokerState,
    BrokerStateReader,
    ToolCondition,
)
from toolbus_bridge.operations.checks.checker import is_read_only
from toolbus_bridge.operations.diagnosis import views
from toolbus_bridge.operations.diagnosis.health import Examination
from toolbus_bridge.operations.diagnosis.live_calls import Holdings, LiveCallFinder
from toolbus_bridge.operations.diagnosis.recent import Recent


class Tools:
    def __init__(
        self,
        bus: Bus,
        directory: Directory,
        broker: BrokerStateReader,
        finder: LiveCallFinder,
        reports: Reports,
    ) -> None:
        self._controls = bus.controls
        self._directory = directory
        self._broker = broker
        self._finder = finder
        self._reports = reports
        self._recent = Recent(bus.audit)
        self._catch_up = SharedRead(self._recent.catch_up, FRESH_FOR)

    async def all(self) -> views.ToolList:
        examined = await self._examine(self._directory.known)
        tools = [self._summary(each) for each in examined]
        return views.ToolList(tools=tools, problems=self._directory.problems)

    async def one(self, versions: list[Listed], guards: Guards) -> views.ToolDetail:
        (examined,) = await self._examine(versions)
        tool, listing = examined.tool, examined.tool.definition.listing
        return views.ToolDetail(
            **asdict(self._summary(examined)),
            description=listing.get("description") or "",
            read_only=is_read_only(tool),
            input_schema=tool.input_schema,
            output_schema=listing.get("outputSchema"),
            versions=[
                views.VersionView(
                    version=each.link.version,
                    stage=each.stage,
                    is_default=each is tool,
                    workers=sorted(self._directory.workers_of(each)),
                    provider=each.provider.id or None,
                )
                for each in examined.versions
            ],
            policy=provenance.explain(guards, self._controls, tool),
            max_queued=(await self._broker.snapshot()).max_queued,
            breaker=_breaker(tool, examined.condition),
            self_test=self._self_test(tool),
        )

    def workers(self) -> views.WorkerList:
        served = defaultdict(set)
        for tool in self._directory.known:
            for worker in self._directory.holders_of(tool.link.group, tool.definition.key):
                served[worker].add(tool.link.tool)
        workers = [
            views.WorkerView(
                id=beat.process,
                state="draining" if beat.leaving else "starting" if beat.starting else "serving",
                weight=beat.weight,
                group=beat.group or None,
                tools=sorted(served[beat.process]),
                problems=list(beat.problems),
                warnings=list(beat.warnings),
            )
            for beat in (*self._directory.workers, *self._directory.draining)
        ]
        return views.WorkerList(workers=sorted(workers, key=lambda each: each.id))

    async def _examine(self, versions: list[Listed]) -> list[Examination]:
        tools = defaultdict(list)
        for tool in sorted(versions, key=lambda each: each.version, reverse=True):
            tools[tool.link.tool].append(tool)
        snapshot = await self._broker.snapshot()
        await self._catch_up()
        busy = (each.link for name in snapshot.queues for each in tools.get(name, ()))
        holdings = await self._finder.ask_workers(busy)
        return [self._examination(name, tools[name], snapshot, holdings) for name in sorted(tools)]

    def _examination(
        self, name: str, versions: list[Listed], snapshot: BrokerState, holdings: Holdings
    ) -> Examination:
        directory = self._directory
        tool = directory.index.tool(name) or next(iter(directory.offered_as(name)), versions[0])
        serving = [each.link for each in versions if directory.workers_of(each)]
        queued = {state.queue: state.queued for state in snapshot.queues.get(name, ())}
        backlogged = [each for each in versions if queued.get(each.link.queue)] if queued else []
        fullest = max(backlogged, key=lambda each: queued[each.link.queue], default=None)
        condition, recent = snapshot.of(name, serving), self._recent.of(name)
        return Examination(
            directory, self._controls, tool, versions, condition, holdings, recent, fullest
        )

    def _summary(self, examined: Examination) -> views.ToolSummary:
        tool, condition, diagnosis = examined.tool, examined.condition, examined.diagnosis()
        workers = {w for each in examined.versions for w in self._directory.workers_of(each)}
        return views.ToolSummary(
            name=tool.link.tool,
            version=tool.link.version,
            health=diagnosis.health,
            level=diagnosis.health.level,
            cause=diagnosis.cause,
            advice=diagnosis.advice,
            workers=len(workers),
            queued=condition.queued,
            in_progress=condition.in_progress,
            oldest_queued=round(condition.oldest_queued, 3),
            paused=self._controls.is_paused(tool.link.tool),
            deprecated=tool.stage is Stage.DEPRECATED,
        )

    def _self_test(self, tool: Listed) -> views.SelfTest | None:
        if not (report := self._reports.of(tool)):
            return None
        findings = [views.SelfTestCase(**asdict(each)) for each in report.findings]
        at = timestamp(report.at)
        return views.SelfTest(status=report.status, by=report.by, at=at, findings=findings)


def _breaker(tool: Listed, condition: ToolCondition) -> views.BreakerView:
    opens_at, is_open = tool.link.policy.breaker_failures, condition.is_open
    state = "open" if is_open else "half_open" if condition.open_until else "closed"
    return views.BreakerView(
        state=state if opens_at else "off",
        failures=condition.failures,
        opens_at=opens_at,
        open_until=timestamp(condition.open_until) if is_open else None,
    )
