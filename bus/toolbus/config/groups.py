"""`[workers.GROUP]`: which tools each group of workers may serve."""

import itertools
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from toolbus.config import values
from toolbus.config.config_file import Config
from toolbus.config.policies import Policies
from toolbus.model.catalog import LIBRARY_SUFFIX
from toolbus.model.errors import SetupError
from toolbus.model.names import GROUP_NAME, TOOL_NAME

BRIDGE_USER = "bridge"


@dataclass(frozen=True)
class Group:
    name: str
    tools: tuple[str, ...]
    """Names, and prefixes such as `github_*`. None of them covers another."""
    limits: tuple[str, ...]


def _pattern(value: object) -> str:
    pattern = values.text(value)
    if pattern != "*" and not TOOL_NAME.fullmatch(re.sub(r"_\*\Z", "_", pattern)):
        raise ValueError('a list of names, or of prefixes that end in "_*" such as "github_*"')
    return pattern


_KEYS = {"tools": values.each(_pattern), "limits": values.each(values.text)}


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
    return groups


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
    return Group(name, tuple(sorted(tools)), tuple(sorted(limits)))
