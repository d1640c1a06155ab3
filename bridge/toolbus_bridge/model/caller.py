"""A caller, and what its roles let it do."""

import fnmatch
import math
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from toolbus.model.envelopes import Link
from toolbus.model.names import caller_token
from toolbus.model.policy import AUDITED, Rate
from toolbus.model.spending import CostBudget
from toolbus_bridge.model.signed_in import SignedIn

OPERATOR = "operator"
USER = "user"
"""Among approvers, the caller's own user, who is asked by elicitation."""
ASK_FOR_A_ROLE = "ask an operator of the bus for a role, and then sign in again"
DESTRUCTIVE = AUDITED + 1
"""The `max_risk` from which a glob reaches a tool that says it destroys."""
PRIORITIES = {"high": 10.0, "normal": 1.0, "low": 0.1}
"""What each multiplies a caller's share by. None is zero, so nobody starves."""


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
    share: float | None = None
    priority: float | None = None
    """One of the values of PRIORITIES."""
    budget: CostBudget | None = None
    max_result: int | None = None

    @cached_property
    def _tools(self) -> re.Pattern[str]:
        return _matcher(self.tools)

    @cached_property
    def _grants(self) -> re.Pattern[str]:
        return _matcher(self.grants)

    def covers(self, name: str) -> bool:
        return self._tools.match(name) is not None

    def allows(self, link: Link, alias: str = "") -> bool:
        """`alias` is a prompt's own name."""
        policy = link.policy
        if policy.risk > self.max_risk:
            return False
        # A glob also matches tools that its author never saw.
        if policy.destructive and self.max_risk < DESTRUCTIVE:
            return link.tool in self.tools
        return self.covers(link.tool) or (bool(alias) and self.covers(alias))

    def has_grant(self, link: Link) -> bool:
        """A role's grant reaches no further than the role does."""
        return self.allows(link) and self._grants.match(link.tool) is not None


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
    """The roles that its token names, or that its token's groups are given."""
    expires: float = math.inf
    versions: Ranges = ()
    search_mode: bool | None = None
    """None leaves it to `[bridge]`."""
    answer_within: float = math.inf
    """After how many seconds it is told that its call is still running."""
    share: float = 1.0
    priority: float = 1.0
    """One of the values of PRIORITIES."""
    budget: CostBudget | None = None
    max_result: int | None = None
    """In bytes: the smallest of its own and its roles'."""
    token: SignedIn | None = field(default=None, compare=False, repr=False)
    """Set if this request came with a JWT. It says nothing of who the caller is."""
    claims: str = field(default="", repr=False)
    """Those of its token that tools may read, as a JSON object."""
    lacks: str = ""
    """A clause that says why its token gives it no role, if that needs saying."""
    terms: str = field(default="", compare=False, repr=False)
    """A digest of what this bridge's file lets it do. Bridges that agree have the same."""

    @cached_property
    def role_names(self) -> tuple[str, ...]:
        return tuple(role.name for role in self.roles if role.name)

    @property
    def no_role(self) -> str:
        """For a caller without roles, the rest of a sentence that starts with "You"."""
        cause = f" ({self.lacks})" if self.lacks else ""
        return f"are signed in as {self.name}, but have no role on this bus{cause}"

    @cached_property
    def weight(self) -> float:
        return self.share * self.priority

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
        """One role must allow both the name and the risk."""
        for role in self.roles:  # noqa: SIM110  A generator would cost every call more.
            if role.allows(link, alias):
                return True
        return False

    def has_grant(self, link: Link) -> bool:
        is_own = self._grants.match(link.tool) is not None
        return is_own or any(role.has_grant(link) for role in self.roles)

    def why_not(self, link: Link) -> tuple[str, str]:
        """The rest of a sentence that starts with the tool's name, and any advice."""
        limits = [role.max_risk for role in self.roles if role.covers(link.tool)]
        if not self.roles and self.expires < time.time():
            return "has waited until your token or certificate expired", "call again with a new one"
        if not self.roles:
            return f"needs a role, and you {self.no_role}", ASK_FOR_A_ROLE
        if not limits:
            cause = f" ({self.lacks})" if self.lacks else ""
            return f"is not among the tools that your roles allow{cause}", ""
        if link.policy.risk > max(limits):
            return f"has risk {link.policy.risk}, and your roles allow {max(limits)} at most", ""
        table = f'"{link.tool}"' if "." in link.tool else link.tool
        return (
            "is destructive, says its server, and your roles match it only by a glob",
            f"ask an operator to list it by name in your role's tools, to give that role "
            f"max_risk = {DESTRUCTIVE}, or to set its risk in [tools.{table}]",
        )
