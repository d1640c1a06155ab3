"""What a bridge's own `[tools.*]` adds to the catalog's policy. It cannot loosen a worker's."""

from msgspec.structs import replace

from toolbus.config import values
from toolbus.config.config_file import Config
from toolbus.config.policies import GUARD_KEYS, POLICY_KEYS, Policies
from toolbus.model.catalog import Definition, destructive
from toolbus.model.policy import Layer, Policy


class Guards:
    def __init__(self, config: Config) -> None:
        # Only these keys are read, since the others may name variables that only workers have.
        layers: dict[str, Layer] = {}
        for name, table in config.sections.get("tools", {}).items():
            where = f"{config.path}, [tools.{name}]"
            if isinstance(table, dict):
                table = {key: value for key, value in table.items() if _is_meant_to_guard(key)}
            layers[name] = values.read_table(values.expand(table, where), GUARD_KEYS, where)
        self._policies = Policies(config.path, layers)
        self.tables = [name for name, layer in layers.items() if layer]

    def table_for(self, definition: Definition, key: str) -> str | None:
        """The header of the strongest table that gives this setting."""
        layers = self._policies.headed_layers(definition.name, definition.version)
        return next((header for header, layer in reversed(layers) if key in layer), None)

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
            sunset=_earlier(theirs.sunset, ours.get("sunset")),
            removed=_earlier(theirs.removed, ours.get("removed")),
            replacement=ours.get("replacement", theirs.replacement),
        )


def _is_meant_to_guard(key: str) -> bool:
    """A misspelt one is read too, to be refused. Skipping it would drop a restriction."""
    return key in GUARD_KEYS or (
        key not in POLICY_KEYS and bool(values.suggestion(key, GUARD_KEYS))
    )


def _earlier(*moments: float | None) -> float | None:
    return min((each for each in moments if each is not None), default=None)
