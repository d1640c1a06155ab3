"""A tool of any source, as `description`, `hide`, `fixed` and `defaults` make it."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from toolbus.config.adaptations import ADAPTING_KEYS, DESCRIPTION, Rule
from toolbus.config.policies import Policies
from toolbus.model import policy
from toolbus.model.errors import SetupError
from toolbus.model.examples import Example
from toolbus.model.policy import DEFAULTS, FIXED, HIDE, Adapted
from toolbus.model.tools import schemas
from toolbus.model.tools.argument_shapes import ArgumentShape, Json, Path
from toolbus.model.tools.restrictions import Restrictions
from toolbus.telemetry.masking import hide_too, masked
from toolbus_workers.model.adapting.listed_schema import less, listed_schema
from toolbus_workers.model.adapting.plan import Plan, concerns
from toolbus_workers.model.adapting.references import detached
from toolbus_workers.model.library import Library
from toolbus_workers.model.tool import InvalidArgumentsError, Run, Tool, ToolAnswer

_ABSENT = object()


@dataclass
class _Adaptation:
    """What some rules make of a schema. It is slow to work out, and never changes."""

    plan: Plan
    listed: Json
    sensitive: tuple[str, ...]


_in_use = WeakValueDictionary[bytes, _Adaptation]()
"""A source offers all of its tools again when one changes, and so does a reload."""


def adapt(tool: Tool, policies: Policies) -> Tool:
    """The tool itself, unless the file changes it. Raises SetupError if that cannot be done."""
    tool = original_of(tool)
    policies = policies.without_globs() if isinstance(tool, Library) else policies
    said = policy.merge([tool.declared, *policies.layers(tool.name, tool.version)])
    if said.keys().isdisjoint(ADAPTING_KEYS):
        return tool
    if isinstance(tool, Library):
        where = f'{policies.path}, [tools."{tool.name}"]'
        raise SetupError(f"{where}: resources and prompts cannot be adapted.")
    try:
        arguments = ArgumentShape(tool.listing.get("inputSchema", {}))
        rules = [e for e in policies.rules(tool.name, tool.version) if concerns(e, arguments)]
        if not (rules or DESCRIPTION in said):
            return tool
        adaptation = _adaptation(tool, rules, said.get("sensitive", ()), str(policies.path))
        return AdaptedTool(tool, adaptation, said.get(DESCRIPTION))
    except (TypeError, AttributeError, ValueError, RecursionError) as error:
        # A valid schema can still refer to something that is no schema. That costs only this tool.
        cause = f"its inputSchema cannot be followed ({type(error).__name__})"
        raise SetupError(f"{policies.path}: {tool.name} cannot be adapted: {cause}.") from None


def _adaptation(
    tool: Tool, rules: list[Rule], sensitive: tuple[str, ...], file: str
) -> _Adaptation:
    schema = tool.listing.get("inputSchema", {})
    key = hashlib.sha256(msgspec.json.encode([schema, repr(rules), sensitive])).digest()
    if known := _in_use.get(key):
        return known
    if flaw := schemas.flaw(schema):
        raise SetupError(f"{tool.origin}: the inputSchema of {tool.name} is not valid ({flaw}).")
    plan = Plan(detached(schema), rules, file, tool.name)
    made = _in_use[key] = _Adaptation(plan, listed_schema(plan, sensitive), sensitive)
    return made


def original_of(tool: Tool) -> Tool:
    return tool.original if isinstance(tool, AdaptedTool) else tool


class AdaptedTool(Tool):
    """Its values stay in this object. All that leaves the worker is the names of the arguments."""

    def __init__(self, tool: Tool, adaptation: _Adaptation, description: str | None) -> None:
        plan, sensitive = adaptation.plan, adaptation.sensitive
        self.original, self._plan = tool, plan
        self._adaptation = adaptation  # This keeps it in `_in_use`.
        kinds = {HIDE: sorted(plan.hidden), FIXED: plan.fixed, DEFAULTS: plan.defaults}
        aliases = tool.aliases()
        self.adapted = tuple(
            Adapted(how, path, _other_names(path, aliases))
            for how, paths in kinds.items()
            for path in paths
        )
        listing = dict(tool.listing)
        if description:
            listing["description"] = description
        if self.adapted:
            listing["inputSchema"] = adaptation.listed
        super().__init__(tool.version, listing, tool.declared, tool.origin)
        self.declared_by, self.warnings = tool.declared_by, tool.warnings
        self.provider, self.sandbox, self.awake = tool.provider, tool.sandbox, tool.awake
        self.takes_null_for_nothing, self.needs = tool.takes_null_for_nothing, tool.needs
        self.sees_client = tool.sees_client
        # A source offers a tool again whenever its ailment changes, so a copy stays true.
        self.ailment = tool.ailment
        self._restrictions = Restrictions(listing.get("inputSchema", {}), self.adapted)
        named = ({path[-1]: value} for path, value in plan.defaults.items())
        unlisted = [each for each in named if masked(each, sensitive) != each]
        self._secrets = list(_telling([*plan.fixed.values(), *unlisted]))

    @property
    def values_digest(self) -> str:
        """Empty if it has no values. They may be secrets, so blind it before it leaves."""
        values = [list(self._plan.fixed.items()), list(self._plan.defaults.items())]
        return hashlib.sha256(msgspec.json.encode(values)).hexdigest() if any(values) else ""

    def bind(self, params: dict[str, Any]) -> Run:
        hide_too(self._secrets)
        # The bridge has checked this too, but perhaps by another definition.
        if breach := self._restrictions.breach(arguments := params.get("arguments") or {}):
            raise InvalidArgumentsError(breach)
        defaults = self._plan.defaults_for(arguments)
        try:
            return self._bound(params, arguments, defaults)
        except InvalidArgumentsError as error:
            # A default that is wrong whatever the caller sends must be heard of, not left out.
            if not defaults or self._refusal_of_defaults(params) == str(error):
                raise
        return self._bound_with_what_fits(params, arguments, defaults)

    def _bound(self, params: Json, arguments: Json, defaults: Iterable[Path]) -> Run:
        return self.original.bind(params | {"arguments": self._plan.filled(arguments, defaults)})

    def _refusal_of_defaults(self, params: Json) -> str | None:
        try:
            self._bound(params, {}, self._plan.defaults)
        except InvalidArgumentsError as error:
            return str(error)
        return None

    def _bound_with_what_fits(self, params: Json, arguments: Json, defaults: list[Path]) -> Run:
        """A default gives way to what the caller sent, such as another member of its oneof."""
        kept = set(filter(self._plan.is_required, defaults))
        run = self._bound(params, arguments, sorted(kept))
        for path in defaults:
            with contextlib.suppress(InvalidArgumentsError):
                run = self._bound(params, arguments, sorted({*kept, path}))
                kept.add(path)
        return run

    async def stopped(self, call_id: str) -> ToolAnswer | None:
        return await self.original.stopped(call_id)

    def examples(self, written: Iterable[Example]) -> tuple[Example, ...]:
        """Those that are still the same call once they leave out what a caller cannot set."""
        kept = []
        for example in written:
            arguments = example.arguments
            for path, value in self._plan.fixed.items():
                if _value_at(arguments, path) == value:
                    arguments = less(arguments, path)
            if not self._restrictions.breach(arguments):
                kept.append(replace(example, arguments=arguments))
        return tuple(kept)


def _other_names(path: Path, aliases: Iterable[set[str]]) -> tuple[str, ...]:
    names = {name for each in aliases if not each.isdisjoint(path) for name in each}
    return tuple(sorted(names.difference(path)))


def _value_at(value: Any, path: Path) -> Any:
    for name in path:
        value = value.get(name, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _telling(value: Any) -> Iterator[str]:
    """What to mask in logs. Masking every 1 or 404 would only make them useless."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _telling(each)
    elif isinstance(value, str) or (type(value) in (int, float) and len(str(value)) > 3):
        yield str(value)
