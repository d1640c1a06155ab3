"""`/admin/checks`."""

import time
from typing import Any

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict
from starlette.exceptions import HTTPException

from toolbus.config import values
from toolbus.telemetry.masking import masked_example
from toolbus_bridge.admin.routing import AdminRequest, Route, parameter
from toolbus_bridge.calls.path import CallPath
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.reports import CheckReport, CheckReports, CheckStatus
from toolbus_bridge.operations.checks.checker import Checker, is_read_only, sensitive_in
from toolbus_bridge.operations.health.tools import ReportView, report_view


class Check(Struct):
    tool: str
    version: str
    description: str
    read_only: bool
    runs: bool
    report: ReportView | None


class CheckExample(Struct, kw_only=True):
    """Masked. `fits` says whether its arguments fit the tool's schema."""

    request: str
    arguments: dict[str, Any]
    result: Any = UNSET
    contains: str | UnsetType = UNSET
    error: str | UnsetType = UNSET
    fits: bool


class CheckWithExamples(Check):
    is_default: bool
    examples: list[CheckExample]


class Checks(Struct):
    tools: list[CheckWithExamples]


@Route("GET", "/admin/checks", query={"tool": parameter("Only this tool.")})
async def list_checks(
    request: AdminRequest, catalog: LocalCatalog, reports: CheckReports
) -> Checks:
    """Each listed version, with its examples and its latest report."""
    wanted, checks = request.query_params.get("tool"), []
    for name, versions in catalog.index.tools.items():
        for tool in versions if wanted in (None, name) else ():
            check = asdict(_check(tool, reports.of(tool)))
            is_default, examples = tool is versions[0], _examples(tool)
            checks.append(CheckWithExamples(**check, is_default=is_default, examples=examples))
    return Checks(checks)


@Route(
    "POST",
    "/admin/checks/{tool}",
    action="check",
    query={
        "version": parameter("An exact version; by default the one that a call gets."),
        "side_effects": parameter("Also if the tool is not read-only.", bool),
        "examples_only": parameter("Leave out the probes.", bool),
    },
    errors={
        404: "There is no such tool or version.",
        409: "It has no examples, or is not read-only.",
    },
)
async def run_check(
    request: AdminRequest, catalog: LocalCatalog, reports: CheckReports, path: CallPath
) -> Check:
    """Run a tool's examples and probes, and store the report."""
    tool = _find(request, catalog)
    name = tool.link.tool
    if not tool.definition.examples:
        raise HTTPException(409, f"{name} has no examples.")
    if not (is_read_only(tool) or request.flag("side_effects")):
        raise HTTPException(409, f"{name} is not read-only. Name it, and add --side-effects.")
    checker = Checker(path, tool, request.who)
    findings = await checker.check(with_probes=not request.flag("examples_only"))
    report = CheckReport(tool.report_basis, request.who.name, time.time(), findings)
    if report.status is not CheckStatus.PASSED:
        request.result.message = f"The check's status is {report.status}."
    # A run that was kept from the tool must not erase what is known of it.
    if report.status is not CheckStatus.BLOCKED:
        await reports.put(tool, report)
    return _check(tool, report)


def _find(request: AdminRequest, catalog: LocalCatalog) -> CatalogEntry:
    name, version = request.path_params["tool"], request.query_params.get("version")
    tools = catalog.index.tools
    if name not in tools:
        raise HTTPException(404, "There is no such tool. See which there are: `toolbus tools`.")
    for tool in tools[name]:
        if version in (None, tool.link.version):
            return tool
    hint = values.nearest("", (each.link.version for each in tools[name]))
    raise HTTPException(404, f"{name} has no such version. {hint}")


def _examples(tool: CatalogEntry) -> list[CheckExample]:
    sensitive = sensitive_in(tool)
    return [
        CheckExample(**masked_example(e, sensitive), fits=not tool.arguments.problems(e.arguments))
        for e in tool.definition.examples
    ]


def _check(tool: CatalogEntry, report: CheckReport | None) -> Check:
    return Check(
        tool=tool.link.tool,
        version=tool.link.version,
        description=tool.definition.listing.get("description") or "",
        read_only=is_read_only(tool),
        runs=tool.stage.runs,
        report=report_view(report),
    )
