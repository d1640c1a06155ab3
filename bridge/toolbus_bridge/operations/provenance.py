"""Where each value of a tool's policy came from."""

from enum import StrEnum
from typing import Any

import msgspec

from toolbus.model.names import tool_scope
from toolbus.model.policy import DECORATOR, FINISH, HINT, STOP, Policy, Rate, rate_text
from toolbus.stores.controls import NO_CONTROL, Controls, Order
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


class PolicyValue(msgspec.Struct, omit_defaults=True):
    """One value of a policy, and where it came from."""

    key: str
    """As in `[tools.*]`. Those of its named limit are `limit.rate` and `limit.burst`."""
    value: Any
    """Durations are seconds, and a rate is text such as "20/s"."""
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
        _overridden(_configured(guards, tool, key, value), getattr(control, key, None))
        for key, value in values.items()
    ]
    if named:
        control = controls.active.get(named.scope, NO_CONTROL)
        origin = f"[limits.{values['limit']}] in the worker's file"
        settings[3:3] = [
            _overridden(
                PolicyValue(f"limit.{key}", value, PolicySource.WORKER_FILE, origin),
                getattr(control, key),
            )
            for key, value in _pace(named).items()
        ]
    return settings


def limit_name(scope: str) -> str:
    return scope.removeprefix("limit.").replace("=", ".")


def ordered_value(order: Order) -> str | int:
    return order.text or int(order.value)


def _configured(guards: Guards, tool: CatalogEntry, key: str, value: object) -> PolicyValue:
    definition = tool.definition
    if key == "destructive" and value is not None:
        if value:
            return PolicyValue(key, value, PolicySource.HINT, "its server's MCP hints")
        if table := guards.table_for(definition, "risk"):
            return PolicyValue(
                key, value, PolicySource.BRIDGE_FILE, f"risk in {table} in the bridge's file"
            )
        origin = f"risk in {definition.sources['risk']} in the worker's file"
        return PolicyValue(key, value, PolicySource.WORKER_FILE, origin)
    if getattr(tool.link.policy, key, None) != getattr(definition.policy, key, None):
        if table := guards.table_for(definition, key):
            return PolicyValue(
                key, value, PolicySource.BRIDGE_FILE, f"{table} in the bridge's file"
            )
        return PolicyValue(key, value, PolicySource.PIN, "its stored pin")
    match definition.sources.get(key):
        case None:
            return PolicyValue(key, value, PolicySource.DEFAULT, "the default")
        case source if source == DECORATOR:
            return PolicyValue(key, value, PolicySource.DECORATOR, "its decorator")
        case source if source == HINT:
            return PolicyValue(key, value, PolicySource.HINT, "its server's MCP hints")
        case table:
            return PolicyValue(
                key, value, PolicySource.WORKER_FILE, f"{table} in the worker's file"
            )


def _overridden(setting: PolicyValue, order: Order | None) -> PolicyValue:
    if order is None:
        return setting
    value, at = ordered_value(order), timestamp(order.at)
    origin = f"the operator {order.by}, at {at}"
    return PolicyValue(
        setting.key, value, PolicySource.OPERATOR, origin, order.by, at, setting.value
    )


def _pace(rate: Rate | None) -> dict[str, Any]:
    return {"rate": rate and rate_text(rate.interval), "burst": rate.burst if rate else 1}


def _shown(policy: Policy, key: str) -> object:
    value = getattr(policy, key)
    if key == "on_cancel":
        return FINISH if policy.finishes_on_cancel else STOP
    if key in ("sunset", "removed") and value is not None:
        return timestamp(value) if value else True
    return msgspec.to_builtins(value)
