"""`/admin/checks`."""

import time
from typing import Any

import msgspec
from starlette.exceptions import HTTPException

from toolbus.model.examples import masked_example
from toolbus.text import values
from toolbus_bridge.admin import answers
from toolbus_bridge.admin.routing import AdminRequest, Route, parameter
from toolbus_bridge.catalog.listing import Listed
from toolbus_bridge.catalog.reports import CheckReport, CheckStatus
from toolbus_bridge.mcp import results
from toolbus_bridge.operations.checks.checker import Checker, is_read_only, sensitive_in


async def list_checks(asked: AdminRequest) -> object:
    """Each listed version, with its examples and its latest report."""
    wanted, index = asked.http.query_params.get("tool"), asked.bridge.directory.index
    return {
        "tools": [
            _describe(tool, asked.bridge.reports.of(tool))
            | {"is_default": tool is index.tool(name), "examples": _examples(tool)}
            for name, versions in index.tools.items()
            for tool in versions
            if wanted in (None, name)
        ]
    }


async def run_check(asked: AdminRequest) -> object:
    """Run a tool's examples and probes, and store the report."""
    bridge, tool = asked.bridge, _find(asked)
    name = tool.link.tool
    if not tool.definition.examples:
        raise HTTPException(409, f"{name} has no examples.")
    if not (is_read_only(tool) or asked.flag("side_effects")):
        raise HTTPException(409, f"{name} is not read-only. Name it, and add --side-effects.")
    checker = Checker(bridge.dispatcher, tool, asked.who)
    findings = await checker.check(with_probes=not asked.flag("examples_only"))
    report = CheckReport(bridge.reports.basis(tool), asked.who.name, time.time(), findings)
    # A run that was kept from the tool must not erase what is known of it.
    if report.status is not CheckStatus.BLOCKED:
        await bridge.reports.put(tool, report)
    return _describe(tool, report)


def _find(asked: AdminRequest) -> Listed:
    name, version = asked.http.path_params["tool"], asked.http.query_params.get("version")
    tools = asked.bridge.directory.index.tools
    if name not in tools:
        raise HTTPException(404, "There is no such tool. See `toolbus tools`.")
    for tool in tools[name]:
        if version in (None, tool.link.version):
            return tool
    hint = values.nearest("", (each.link.version for each in tools[name]))
    raise HTTPException(404, f"{name} has no such version. {hint}")


def _examples(tool: Listed) -> list[dict[str, Any]]:
    return [
        masked_example(each, sensitive_in(tool))
        | {"fits": not tool.arguments.problems(each.arguments)}
        for each in tool.definition.examples
    ]


def _describe(tool: Listed, report: CheckReport | None) -> dict[str, Any]:
    whole = report and {
        "status": report.status,
        "by": report.by,
        "at": results.timestamp(report.at),
        "findings": [msgspec.structs.asdict(each) for each in report.findings],
    }
    return {
        "tool": tool.link.tool,
        "version": tool.link.version,
        "description": tool.definition.listing.get("description") or "",
        "read_only": is_read_only(tool),
        "runs": tool.stage.runs,
        "report": whole,
    }


ROUTES = [
    Route(
        "GET",
        "/admin/checks",
        list_checks,
        answer=answers.Checks,
        query={"tool": parameter("Only this tool.")},
    ),
    Route(
        "POST",
        "/admin/checks/{tool}",
        run_check,
        action="check",
        answer=answers.Check,
        query={
            "version": parameter("An exact version; by default the one that a call gets."),
            "side_effects": parameter("Also if the tool is not read-only.", bool),
            "examples_only": parameter("Leave out the probes.", bool),
        },
        errors={
            404: "There is no such tool or version.",
            409: "It has no examples, or is not read-only.",
        },
    ),
]
