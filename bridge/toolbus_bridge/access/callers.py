"""A caller, and what its roles let it do."""

import fnmatch
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from toolbus.envelopes import Link
from toolbus.policy import AUDITED, Rate
from toolbus.subjects import caller_token

OPERATOR = "operator"
USER = "user"
"""Among approvers, the caller's own user, who is asked by elicitation."""


Ranges = tuple[tuple[str, str], ...]
"""Tools, by name or glob, each with a SemVer range. The first that matches counts."""


def _matcher(globs: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


@dataclass(frozen=True)
class Role:
    name: str
    tools: tuple[str, ...] = ()
    max_risk: int = AUDITED
    operator: bool = False
    grants: tuple[str, ...] = ()
    rate: float | None = None
    """As the seconds between two calls of one caller."""
    burst: int = 1
    versions: Ranges = ()
    search_mode: bool | None = None
    metrics: bool = False
    answer_within: float = math.inf

    @cached_property
    def _tools(self) -> re.Pattern[str]:
        return _matcher(self.tools)

    @cached_property
    def _grants(self) -> re.Pattern[str]:
        return _matcher(self.grants)

    def covers(self, name: str) -> bool:
        return self._tools.match(name) is not None

    def has_grant(self, link: Link) -> bool:
        """A role's grant reaches no further than the role does."""
        is_allowed = self.covers(link.tool) and link.policy.risk <= self.max_risk
        return is_allowed and self._grants.match(link.tool) is not None


@dataclass(frozen=True)
class Caller:
    name: str
    roles: tuple[Role, ...] = ()
    grants: tuple[str, ...] = ()
    """Tools that it may run without approval."""
    pace: tuple[float, int] | None = None
    """The seconds between two of its calls, and its burst."""
    approved_by: tuple[str, ...] = ()
    claimed: tuple[str, ...] = ()
    """The roles that its token names."""
    expires: float = math.inf
    versions: Ranges = ()
    search_mode: bool | None = None
    """None leaves it to `[bridge]`."""
    answer_within: float = math.inf
    """After how many seconds it is told that its call is still running."""

    @cached_property
    def is_operator(self) -> bool:
        return any(role.operator for role in self.roles)

    @cached_property
    def may_scrape(self) -> bool:
        return any(role.metrics for role in self.roles)

    @cached_property
    def rates(self) -> tuple[Rate, ...]:
        return (Rate(f"caller.{caller_token(self.name)}", *self.pace),) if self.pace else ()

    @cached_property
    def _grants(self) -> re.Pattern[str]:
        return _matcher(self.grants)

    def ranges_for(self, tool: str) -> tuple[str, ...]:
        """The range that the configuration holds this caller to, if any."""
        for pattern, versions in self.versions:
            if fnmatch.fnmatchcase(tool, pattern):
                return (versions,)
        return ()

    def may_use(self, link: Link, alias: str = "") -> bool:
        """One role must allow both the name and the risk. `alias` is a prompt's own name."""
        for role in self.roles:
            if link.policy.risk <= role.max_risk and (
                role.covers(link.tool) or (alias and role.covers(alias))
            ):
                return True
        return False

    def has_grant(self, link: Link) -> bool:
        is_own = self._grants.match(link.tool) is not None
        return is_own or any(role.has_grant(link) for role in self.roles)

    def why_not(self, link: Link) -> str:
        """The rest of a sentence that starts with the tool's name."""
        if limits := [role.max_risk for role in self.roles if role.covers(link.tool)]:
            return f"has risk {link.policy.risk}, and your roles allow {max(limits)} at most"
        return "is not among the tools that your roles allow"
