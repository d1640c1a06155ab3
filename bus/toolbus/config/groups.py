"""`[workers.GROUP]`: which tools each group of workers may serve."""

import itertools
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from toolbus.config import values
from toolbus.config.config_file import Config
from toolbus.config.policies import Policies
from toolbus.model.catalog import LIBRARY_SUFFIX
from toolbus.model.credentials import NAME, NAME_RULE
from toolbus.model.errors import SetupError
from toolbus.model.names import GROUP_NAME, TOOL_NAME

BRIDGE_USER = "bridge"


@dataclass(frozen=True)
class Group:
    name: str
    tools: tuple[str, ...]
    """Names, and prefixes such as `github_*`. None of them covers another."""
    limits: tuple[str, ...]
    credentials: tuple[str, ...] = ()
    """The names of those that its callers keep for it. `*` is all of them."""


def _pattern(value: object) -> str:
    pattern = values.text(value)
    if pattern != "*" and not TOOL_NAME.fullmatch(re.sub(r"_\*\Z", "_", pattern)):
        raise ValueError('a list of names, or of prefixes that end in "_*" such as "github_*"')
    return pattern


def _credential(value: object) -> str:
    if not NAME.fullmatch(name := values.text(value)):
        raise ValueError(f"a list of names, each of {NAME_RULE}")
    return name


_KEYS = {
    "tools": values.each(_pattern),
    "limits": values.each(values.text),
    "credentials": values.each(_credential),
    "calls": values.each(_pattern),
}


def read_reach(config: Config) -> dict[str, tuple[tuple[str, ...], tuple[str, ...]]]:
    """For each group, its own tools, and the others that those may call. Both are globs."""
    tables = config.tables("workers")
    read = ((name, values.read_table(table, _KEYS, where)) for name, table, where in tables)
    return {name: (each.get("tools", ()), each.get("calls", ())) for name, each in read}


def read_groups(config: Config) -> list[Group]:
    policies = config.policies()
    groups = [_read(policies, *each) for each in config.tables("workers")]
    for one, other in itertools.permutations(groups, 2):
        for wide, narrow in itertools.product(one.tools, other.tools):
            if fnmatchcase(narrow, wide):
                raise SetupError(
                    f"{config.path}: {narrow!r} of [workers.{other.name}] is also covered by "
                    f"{wide!r} of [workers.{one.name}]. A tool belongs to one group."
                )
    listed = {name for group in groups for name in group.credentials}
    return [_with_own_credentials(group, listed) for group in groups]


def _with_own_credentials(group: Group, listed: set[str]) -> Group:
    """A server's name is its tools' prefix, unless some group has said that the name is its own."""
    prefixes = {each[:-2] for each in group.tools if each.endswith("_*")}
    names = {*filter(NAME.fullmatch, prefixes - listed), *group.credentials}
    # No other group can stand beside one with every tool, so every server is its own.
    is_alone = "*" in group.tools and not names
    return replace(group, credentials=("*",) if is_alone else tuple(sorted(names)))


def _read(policies: Policies, name: str, table: object, where: str) -> Group:
    if not GROUP_NAME.fullmatch(name) or name == BRIDGE_USER:
        raise SetupError(
            f"{where}: name a group with 1 to 32 lower-case letters, digits or '-', "
            f"and not {BRIDGE_USER!r}."
        )
    settings = values.read_table(table, _KEYS, where)
    if not (given := set(settings.get("tools", ()))):
        raise SetupError(f'{where}: a group needs tools, such as tools = ["search", "github_*"].')
    # A mount's resources and prompts come with its tools.
    given |= {each[:-2] + LIBRARY_SUFFIX for each in given if each.endswith("_*")}
    tools = [each for each in given if not any(fnmatchcase(each, wide) for wide in given - {each})]
    limits = set(settings.get("limits", ()))
    for glob, layer in policies.tools.items():
        if "limit" in layer and any(fnmatchcase(glob, t) or fnmatchcase(t, glob) for t in tools):
            limits.add(layer["limit"])
    for limit in limits:
        policies.limit(limit, where)
    credentials = tuple(settings.get("credentials", ()))
    return Group(name, tuple(sorted(tools)), tuple(sorted(limits)), credentials)
