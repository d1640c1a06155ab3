"""What a bridge's own `[tools.*]` adds to the catalog's policy. It cannot loosen a worker's."""

import contextlib
from typing import TypeVar

from msgspec.structs import replace

from toolbus.config import values
from toolbus.config.adaptations import ADAPTING_KEYS, read_values
from toolbus.config.config_file import Config
from toolbus.config.policies import GUARD_KEYS, TOOL_KEYS, Policies
from toolbus.model.catalog import Definition, destructive
from toolbus.model.policy import FIXED, HIDE, Adapted, Layer, Policy
from toolbus.model.tools.argument_shapes import ArgumentShape

N = TypeVar("N", int, float)


class Guards:
    def __init__(self, config: Config) -> None:
        # Only these keys are read, since the others may name variables that only workers have.
        layers: dict[str, Layer] = {}
        for name, table in config.sections.get("tools", {}).items():
            where = f"{config.path}, [tools.{name}]"
            restrictions: Layer = {}
            if isinstance(table, dict):
                restrictions = _restrictions(table, where)
                table = {key: value for key, value in table.items() if _is_meant_to_guard(key)}
            layers[name] = values.read_table(values.expand(table, where), GUARD_KEYS, where)
            layers[name] = {**layers[name], **restrictions}
        self._policies = Policies(config.path, layers)
        self.tables = [name for name, layer in layers.items() if layer]

    def table_for(self, definition: Definition, key: str) -> str | None:
        """The header of the strongest table that gives this setting."""
        layers = self._policies.headed_layers(definition.name, definition.version)
        return next((header for header, layer in reversed(layers) if key in layer), None)

    def unmet(self, definition: Definition) -> str | None:
        """Why a tool is withheld that lets callers set what this file hides or fixes."""
        arguments = ArgumentShape(definition.listing.get("inputSchema", {}))
        for rule in self._policies.rules(definition.name, definition.version):
            try:
                asked = [Adapted(rule.how, path) for path in rule.paths_in(arguments)]
            except (TypeError, AttributeError):
                asked = [Adapted(rule.how, rule.written)]  # A damaged schema proves nothing.
            if definition.policy.lacks(asked):
                return (
                    f"{definition.name} {definition.version} is withheld: {self._policies.path}, "
                    f"{rule.header} has {rule.name!r} under {rule.how}, which only a worker can "
                    "apply. Put that in its workers' file too."
                )
        return None

    def tightened(self, definition: Definition) -> Policy:
        policies = self._policies.without_globs() if definition.is_library else self._policies
        layers, theirs = policies.layers(definition.name, definition.version), definition.policy
        ours = {key: value for layer in layers for key, value in layer.items()}
        marked = (name for layer in layers for name in layer.get("sensitive", ()))
        return replace(
            theirs,
            risk=max(theirs.risk, ours.get("risk", 0)),
            destructive=destructive(definition, is_rated="risk" in ours),
            sensitive=tuple(dict.fromkeys((*theirs.sensitive, *marked))),
            pinned=theirs.pinned or ours.get("pinned", False),
            deprecated=theirs.deprecated or ours.get("deprecated", False),
            sunset=_least(theirs.sunset, ours.get("sunset")),
            removed=_least(theirs.removed, ours.get("removed")),
            replacement=ours.get("replacement", theirs.replacement),
            max_result=_least(theirs.max_result, ours.get("max_result")),
        )


def _restrictions(table: Layer, where: str) -> Layer:
    """Only the names count here, so the variables in fixed values need not be set."""
    given = {key: table[key] for key in table.keys() & {HIDE, FIXED}}
    if HIDE in given:
        with contextlib.suppress(values.MissingVariableError):
            given[HIDE] = values.expand(given[HIDE], where)
    layer = values.read_table(given, ADAPTING_KEYS, where)
    return layer | read_values(layer, where)


def _is_meant_to_guard(key: str) -> bool:
    """A misspelt one is read too, to be refused. Skipping it would drop a restriction."""
    return key in GUARD_KEYS or (key not in TOOL_KEYS and bool(values.suggestion(key, GUARD_KEYS)))


def _least(*numbers: N | None) -> N | None:
    return min((each for each in numbers if each is not None), default=None)
