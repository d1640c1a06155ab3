"""Checks of what makes a tool usable by a model. They read definitions, and call nothing."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from toolbus.model.policy import DECORATOR
from toolbus_workers.lint import parameter_rules, tool_rules
from toolbus_workers.lint.parameters import parameters_of
from toolbus_workers.lint.rule import Level, Rule
from toolbus_workers.model.tool import Tool

RULES = [rule.id for rule in tool_rules.RULES] + [rule.id for rule in parameter_rules.RULES]


@dataclass(frozen=True)
class Finding:
    rule: str
    level: Level
    tool: str
    version: str
    origin: str
    parameter: str | None
    """A path such as `edits[].old_text`, unless the finding is about the tool itself."""
    message: str
    fix: str


def lint(tools: Sequence[Tool], ignore: Collection[str] = ()) -> list[Finding]:
    peers = tool_rules.Peers(tools)
    found = (finding for tool in tools for finding in _findings(tool, peers))
    return [finding for finding in found if finding.rule not in ignore]


def _findings(tool: Tool, peers: tool_rules.Peers) -> Iterator[Finding]:
    def finding(rule: Rule[...], message: str, path: str | None = None) -> Finding:
        fix = rule.in_python if tool.declared_by == DECORATOR else rule.in_server
        return Finding(
            rule.id, rule.level, tool.name, tool.version, tool.origin, path, message, fix
        )

    for tool_rule in tool_rules.RULES:
        if message := tool_rule.check(tool, peers):
            yield finding(tool_rule, message)
    for parameter in parameters_of(tool.listing):
        for rule in parameter_rules.RULES:
            if message := rule.check(parameter):
                yield finding(rule, message, parameter.path)
