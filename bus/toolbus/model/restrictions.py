"""Whether arguments try to set what is hidden or fixed. Bridges and workers both ask."""

from collections.abc import Iterable
from typing import NamedTuple

from toolbus.model.argument_shapes import ArgumentShape, Json
from toolbus.model.policy import DEFAULTS, FIXED, HIDE, Adapted, Policy
from toolbus.model.schemas import Schema
from toolbus.text.printable import visible
from toolbus.text.sensitive import spelling


class _Level(NamedTuple):
    """One object on the way to a restricted field."""

    name: str
    listed: frozenset[str]
    spellings: frozenset[str] | None
    """Of the names that it takes, unless it takes any."""


class Restrictions:
    def __init__(self, schema: Json, adapted: Iterable[Adapted]) -> None:
        """`schema` is the one that callers are shown."""
        self._rules = [(e, _levels(schema, e)) for e in adapted if e.how != DEFAULTS]

    def breach(self, arguments: object) -> str | None:
        """What the caller must leave out, if anything."""
        found = (_breach(rule, levels, arguments) for rule, levels in self._rules)
        return next(filter(None, found), None)


class RestrictedSchema(Schema):
    """The listed schema cannot forbid these names itself, since that would show them."""

    def __init__(self, schema: Json, adapted: Iterable[Adapted]) -> None:
        super().__init__(schema)
        self._restrictions = Restrictions(schema, adapted)

    def fits(self, value: object) -> bool:
        return super().fits(value) and not self._restrictions.breach(value)

    def problems(self, value: object) -> str | None:
        return self._restrictions.breach(value) or super().problems(value)


def way_round(
    restricted: Iterable[Adapted], schema: Json, policy: Policy, arguments: object
) -> str | None:
    """How a fallback with this schema and policy would lift the called tool's restrictions."""
    for rule in restricted:
        # A fixed value stays in its worker, so the fallback would run with none.
        found = ArgumentShape(schema).find(rule.path, any_spelling=True)
        if rule.how == FIXED and policy.lacks(Adapted(HIDE, path) for path in found):
            return f"it must fix or hide {'.'.join(found[0])} too"
        levels = [_Level(name, frozenset(), None) for name in rule.path]
        if breach := _breach(rule, levels, arguments):
            return breach
    return None


def _levels(schema: Json, rule: Adapted) -> list[_Level]:
    levels, shape = [], ArgumentShape(schema)
    for name in rule.path:
        # A tool can have any alias for a field, so only a name that we know is safe to pass on.
        known = None if shape.invites_others else frozenset(map(spelling, shape.names))
        levels.append(_Level(name, frozenset(shape.names), known))
        shape = shape.at([name])
    return levels


def _breach(rule: Adapted, levels: list[_Level], value: object) -> str | None:
    for depth, (name, listed, known) in enumerate(levels):
        if not isinstance(value, dict):
            # Some servers read text as JSON, and a list could hold the field in its items.
            may_hold_it = isinstance(value, list) or str(value).lstrip().startswith("{")
            is_refused = may_hold_it or (rule.how == FIXED and value is not None)
            return f"{'.'.join(rule.path[:depth])} must be an object" if is_refused else None
        is_last = depth == len(levels) - 1
        for given in value:
            if given in listed or (given == name and not is_last):
                continue
            is_it = given in rule.aliases or spelling(given) == spelling(name)
            if is_it or not (known is None or spelling(given) in known):
                said = visible(".".join([*rule.path[:depth], given[:100]]))
                return f"{said} cannot be set: leave it out"
        value = value.get(name)
    return None
