"""Where each value of a tool's policy came from."""

from enum import StrEnum
from typing import Any

import msgspec

from toolbus.model.names import tool_scope
from toolbus.model.policy import DECORATOR, FINISH, HINT, STOP, Policy, Rate, rate_text
from toolbus.stores.controls import NO_CONTROL, Control, Controls, Order
from toolbus_bridge.catalog.guards import Guards
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.model.results import timestamp


class PolicySource(StrEnum):
    DEFAULT = "default"
    DECORATOR = "decorator"
    HINT = "mcp_hint"
    WORKER_FILE = "worker_file"
    BRIDGE_FILE = "bridge_file"
    PIN = "pin"
    OPERATOR = "operator"


_Origin = tuple[PolicySource, str]
_NOT_IN_A_FILE: dict[str | None, _Origin] = {
    None: (PolicySource.DEFAULT, "the default"),
    DECORATOR: (PolicySource.DECORATOR, "its decorator"),
    HINT: (PolicySource.HINT, "its server's MCP hints"),
}


class PolicyValue(msgspec.Struct, omit_defaults=True):
    """One value of a policy, and where it came from."""

    key: str
    """As in `[tools.*]`. Those of its named limit are `limit.rate` and `limit.burst`."""
    value: Any
    """Durations are seconds, sizes are bytes, and a rate is text such as "20/s"."""
    source: PolicySource
    origin: str
    """The source in words: "[tools.search] in the worker's file"."""
    by: str | None = None
    at: str | None = None
    overrides: Any = None
    """What holds once the operator's change is taken back."""


def explain(guards: Guards, controls: Controls, tool: CatalogEntry) -> list[PolicyValue]:
    """Every value that is in force for this tool version."""
    policy, own = tool.link.policy, tool_scope(tool.link.tool)
    rates = {rate.scope: rate for rate in policy.rates}
    values = _pace(rates.pop(own, None))
    named = next(iter(rates.values()), None)
    values["limit"] = named and limit_name(named.scope)
    values |= {key: _shown(policy, key) for key in policy.__struct_fields__ if key != "rates"}
    control = controls.of(tool.link.tool)
    settings = [
        _in_force(key, value, _origin(guards, tool, key), control) for key, value in values.items()
    ]
    if named:
        control = controls.active.get(named.scope, NO_CONTROL)
        origin = PolicySource.WORKER_FILE, f"[limits.{values['limit']}] in the worker's file"
        settings[3:3] = [
            _in_force(f"limit.{key}", value, origin, control) for key, value in _pace(named).items()
        ]
    return settings


def limit_name(scope: str) -> str:
    return scope.removeprefix("limit.").replace("=", ".")


def ordered_value(order: Order) -> str | int:
    return order.text or int(order.value)


def _origin(guards: Guards, tool: CatalogEntry, key: str) -> _Origin:
    definition, value = tool.definition, getattr(tool.link.policy, key, None)
    if key == "destructive" and value is not None:
        if value:
            return _NOT_IN_A_FILE[HINT]
        if table := guards.table_for(definition, "risk"):
            return PolicySource.BRIDGE_FILE, f"risk in {table} in the bridge's file"
        table = definition.sources["risk"]
        return PolicySource.WORKER_FILE, f"risk in {table} in the worker's file"
    if key == "adapted" and value:
        tables = dict.fromkeys(definition.sources.get(each.how, "a table") for each in value)
        return PolicySource.WORKER_FILE, f"{', '.join(tables)} in the worker's file"
    if value != getattr(definition.policy, key, None):
        if table := guards.table_for(definition, key):
            return PolicySource.BRIDGE_FILE, f"{table} in the bridge's file"
        return PolicySource.PIN, "its stored pin"
    source = definition.sources.get(key)
    if source not in _NOT_IN_A_FILE and (why := definition.cache_obstacles.get(key)):
        return PolicySource.DEFAULT, f"the default: {source} passes over a tool that {why}"
    if source == HINT and key in ("timeout", "deadline"):  # MCP has no hint for these.
        return PolicySource.WORKER_FILE, "its server's entry"
    return _NOT_IN_A_FILE.get(source, (PolicySource.WORKER_FILE, f"{source} in the worker's file"))


def _in_force(key: str, value: object, origin: _Origin, control: Control) -> PolicyValue:
    """The configured value, unless an operator has ordered another."""
    if (order := getattr(control, key.removeprefix("limit."), None)) is None:
        return PolicyValue(key, value, *origin)
    at = timestamp(order.at)
    said = f"the operator {order.by}, at {at}"
    return PolicyValue(key, ordered_value(order), PolicySource.OPERATOR, said, order.by, at, value)


def _pace(rate: Rate | None) -> dict[str, Any]:
    return {"rate": rate and rate_text(rate.interval), "burst": rate.burst if rate else 1}


def _shown(policy: Policy, key: str) -> object:
    value = getattr(policy, key)
    if key == "on_cancel":
        return FINISH if policy.finishes_on_cancel else STOP
    if key == "adapted":
        return [str(each) for each in policy.adapted]
    if key in ("sunset", "removed") and value is not None:
        return timestamp(value) if value else True
    return msgspec.to_builtins(value)
