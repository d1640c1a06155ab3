"""Runs a tool's cases as ordinary calls, so that roles, limits, approval and audit all apply."""

import asyncio
import copy
import time

from mcp import MCPError
from msgspec.structs import replace

from toolbus.model.envelopes import TOOLS_CALL
from toolbus.model.policy import CONFIRMED
from toolbus.text.sensitive import marked_in
from toolbus_bridge.calls.path import CallPath
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.reports import CaseResult, CheckStatus
from toolbus_bridge.model import results
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.replies import Task
from toolbus_bridge.model.request import Request
from toolbus_bridge.operations.checks import cases
from toolbus_bridge.operations.checks.cases import Case
from toolbus_bridge.operations.checks.judging import Observation, judge


def is_read_only(tool: CatalogEntry) -> bool:
    return tool.definition.is_read_only and tool.link.policy.idempotent


def sensitive_in(tool: CatalogEntry) -> tuple[str, ...]:
    return (*tool.link.policy.sensitive, *marked_in(tool.definition.listing.get("outputSchema")))


class Checker:
    def __init__(self, path: CallPath, tool: CatalogEntry, who: Caller) -> None:
        self._path = path
        self._who = who
        self._sensitive = sensitive_in(tool)
        self._tool = copy.copy(tool)
        # Only this very definition may run, and its faults must not shut real callers out.
        policy = replace(tool.link.policy, fallback=(), pinned=True, breaker_failures=0)
        self._tool.link = replace(tool.link, policy=policy)

    async def check(self, with_probes: bool) -> tuple[CaseResult, ...]:
        tool = self._tool
        findings = [await self.run(case) for case in cases.examples(tool)]
        tried = zip(tool.definition.examples, findings, strict=True)
        sound = [
            each for each, found in tried if found.status is CheckStatus.PASSED and not each.error
        ]
        # An approval allows one call, with the arguments that its approver saw.
        needs_approval = tool.link.policy.risk >= CONFIRMED and not self._who.has_grant(tool.link)
        if with_probes and sound and not needs_approval:
            findings += [await self.run(case) for case in cases.probes(tool, sound[0])]
        return tuple(findings)

    async def run(self, case: Case) -> CaseResult:
        began = time.monotonic()
        replies = await asyncio.gather(*(self._call(case) for _ in range(case.times)))
        seconds = round(time.monotonic() - began, 3)
        verdicts = dict(judge(case, reply, self._sensitive) for reply in replies)
        worst = CheckStatus.worst(verdicts)
        return CaseResult(case.name, worst, seconds, verdicts[worst])

    async def _call(self, case: Case) -> Observation:
        link = self._tool.link
        meta = {"toolbus/version": link.version.partition("+")[0]}
        params = {"name": link.tool, "arguments": case.arguments, "_meta": meta}
        request = Request("check", TOOLS_CALL, params, Client(self._who), is_check=True)
        try:
            reply = await self._path.call(request, self._tool)
            assert not isinstance(reply, Task)  # Its channel takes none.
            result = results.plain(results.render(reply))
        except MCPError as error:
            return Observation.of_error(error)
        if "retirement" in result["_meta"][results.CALL_META]:
            result["content"].pop()  # That notice is ours.
        return Observation.of_result(result)
