"""Finds the rules under a glob that apply to no tool, which no single tool can show."""

from collections import defaultdict
from collections.abc import Iterable

from toolbus.config.adaptations import ADAPTING_KEYS
from toolbus.config.policies import Policies
from toolbus.model.argument_shapes import ArgumentShape
from toolbus_workers.model.adapting.adapted_tool import original_of
from toolbus_workers.model.adapting.plan import near_miss
from toolbus_workers.model.library import Library
from toolbus_workers.model.tool import Tool


def idle_rules(tools: Iterable[Tool], policies: Policies) -> dict[str, bool]:
    """A sentence for each, and whether it looks like a typo. If not, it may be another worker's."""
    if all(layer.keys().isdisjoint(ADAPTING_KEYS) for layer in policies.tools.values()):
        return {}
    covered = defaultdict(list)
    rules = {}
    for tool in (original_of(each) for each in tools if not isinstance(each, Library)):
        arguments = ArgumentShape(tool.listing.get("inputSchema", {}))
        for rule in policies.rules(tool.name, tool.version):
            if rule.is_glob:
                rules[key := (rule.header, rule.how, rule.written)] = rule
                covered[key].append(arguments)
    found = {}
    for key, rule in rules.items():
        if not any(map(rule.paths_in, covered[key])):
            hint = next(filter(None, (near_miss(e, rule.written, 0.8) for e in covered[key])), "")
            said = f"{rule.how} names {rule.name!r}, but no tool here has such an argument."
            found[f"{policies.path}, {rule.header}: {said} {hint}".rstrip()] = bool(hint)
    return found
