"""Holds `cache` and `cache_shared` against what a tool is."""

from collections.abc import Callable

from msgspec.structs import replace

from toolbus.config.policies import Policies
from toolbus.model.catalog import Caching, Definition
from toolbus.model.errors import SetupError
from toolbus.model.fingerprints import fingerprint
from toolbus.model.policy import DECORATOR, Policy
from toolbus_workers.model.adapting.adapted_tool import AdaptedTool
from toolbus_workers.model.tool import Tool

Blind = Callable[[str], str]
"""Turns a digest into one against which nobody can try guesses without the bus's key."""


def settle_cache(definition: Definition, tool: Tool, policies: Policies, blind: Blind) -> None:
    """A glob passes over a tool that cannot have the setting. Otherwise it raises SetupError."""
    for key, why in definition.cache_obstacles.items():
        if not getattr(definition.policy, key):
            continue
        if not policies.comes_from_glob(tool.name, tool.version, key):
            said = f"{tool.name} cannot have {key}, because it {why}"
            raise SetupError(f"{tool.origin}: {said}. {_advice(key, tool)}")
        definition.policy = replace(definition.policy, **{key: getattr(Policy(), key)})
    policy = definition.policy
    if policy.cache:
        values = tool.values_digest if isinstance(tool, AdaptedTool) else ""
        mark = fingerprint([definition.checksum, policy.cache, policy.cache_shared, values])
        definition.caching = Caching(blind(mark) if values else mark, tool.sees_client)
    lacks_time = policy.cache_shared and "cache" not in definition.sources
    if lacks_time and not policies.comes_from_glob(tool.name, tool.version, "cache_shared"):
        said = f'{tool.name} has cache_shared, which needs a time, such as cache = "5m"'
        raise SetupError(f"{tool.origin}: {said}.")


def _advice(key: str, tool: Tool) -> str:
    if key == "cache_shared":
        return "Remove cache_shared, and each caller gets a cache of its own."
    if tool.declared_by == DECORATOR:
        return "If it changes nothing, give its decorator read_only=True, and leave it idempotent."
    return "Remove cache, or have its server say that the tool only reads."
