"""What a bridge's file says about access: `[callers.*]`, `[jwt]`, `[roles.*]` and `[approval]`."""

import contextlib
import dataclasses
import functools
import logging
import math
import re
import time
from collections.abc import Collection, Iterable
from typing import Any

from toolbus.config import values
from toolbus.config.config_file import ANONYMOUS, Config
from toolbus.config.groups import read_reach
from toolbus.config.policies import GUARD_KEYS, RATE_KEYS, RESULT_SIZE
from toolbus.model.errors import SetupError
from toolbus.model.fingerprints import fingerprint
from toolbus.model.names import TOOL_NAME
from toolbus.model.policy import SANDBOXED
from toolbus.model.spending import CostBudget
from toolbus.model.versions import version_range
from toolbus_bridge.access.issuer import MAIN, Issuer
from toolbus_bridge.catalog.guards import Guards
from toolbus_bridge.model.caller import OPERATOR, PRIORITIES, USER, Caller, Ranges, Role

log = logging.getLogger(__name__)


def _ranges(table: object) -> Ranges:
    """As in `[tools.*]`, a name beats a glob, and a later glob an earlier one."""
    with contextlib.suppress(ValueError):
        if isinstance(table, dict) and all(map(version_range, table.values())):
            pairs = reversed(table.items())
            return tuple(sorted(pairs, key=lambda pair: not TOOL_NAME.fullmatch(pair[0])))
    raise ValueError('a table of tools and SemVer ranges, such as { search = "^1.4.0" }')


def _priority(value: object) -> float:
    if str(value).lower() not in PRIORITIES:
        raise ValueError('"high", "normal" or "low"')
    return PRIORITIES[str(value).lower()]


def _budget(value: object) -> CostBudget:
    budget = CostBudget(*values.amount_per(value))
    if budget.amount == 0:
        raise ValueError("an amount above 0 (to allow no calls, take the caller's roles away)")
    if not budget.amount < math.inf:
        raise ValueError('an amount for a period, such as "20/day" or "500/30d"')
    if math.isnan(budget.period):
        raise ValueError('for a period in s, min, h, days or weeks (for a month, write "500/30d")')
    # The broker forgets an account that has not changed for 31 days.
    if not 1 <= budget.period <= 30 * 86400:
        raise ValueError("for a period of 1s to 30d")
    return budget


_names = values.each(values.text)


def _subjects(value: object) -> tuple[tuple[str, str], ...]:
    """Each with its issuer's name, since two issuers may use one subject for two people."""
    table = value if isinstance(value, dict) else {MAIN: value}
    return tuple((issuer, each) for issuer, subjects in table.items() for each in _names(subjects))


CREDENTIAL_KEYS = {"tokens": values.each(str), "subjects": _subjects, "certificates": _names}
_SHARED_KEYS = {
    "grants": _names,
    "versions": _ranges,
    "search_mode": values.flag,
    "answer_within": values.duration("100ms", "12h"),
    "share": values.number(0.01, 1000),
    "priority": _priority,
    "budget": _budget,
    "max_result": RESULT_SIZE,
    **RATE_KEYS,
}
CALLER_KEYS = {**CREDENTIAL_KEYS, **_SHARED_KEYS, "roles": _names, "approved_by": _names}
ROLE_KEYS = {
    "tools": _names,
    "max_risk": values.count(0, SANDBOXED),
    "operator": values.flag,
    "metrics": values.flag,
    **_SHARED_KEYS,
}
APPROVAL_KEYS = {"by": _names, "expires": values.duration("1s", "24h")}
_OPERATOR = Role(OPERATOR, ("*",), SANDBOXED, operator=True)
_EVERY_TOOL = Role("", ("*",), SANDBOXED)


class Rules:
    """Raises SetupError for a mistake in the file."""

    def __init__(self, config: Config) -> None:
        self.guards = Guards(config)
        self._common_terms = _common_terms(config)
        self.issuers = Issuer.read(config)
        self.roles = {OPERATOR: _OPERATOR}
        for name, table, where in config.tables("roles"):
            if isinstance(table, dict) and "groups" in table:
                raise SetupError(f'{where}: put groups in [jwt.groups], as "GROUP" = ["{name}"].')
            settings = _read(name, table, ROLE_KEYS, where, reserved=USER)
            self.roles[name] = dataclasses.replace(self.roles.get(name, Role(name)), **settings)
        approval = config.section("approval", APPROVAL_KEYS)
        self._approved_by: tuple[str, ...] = approval.get("by", (USER, OPERATOR))
        self.approval_expires: float = approval.get("expires", 15 * 60.0)
        self._check_roles(self._approved_by, f"{config.path}, [approval]", USER)
        self.claimable = frozenset(config.sections.get("roles", ()))
        """The roles that the file defines. An issuer may use the built-in name for anything."""
        self._from_tokens = set(self.claimable)
        for issuer in self.issuers:
            mapped = [role for roles in issuer.groups.values() for role in roles]
            named = (*mapped, *(issuer.allowed_roles or ()))
            self._check_roles(named, f"{config.path}, {issuer.table}")
            self._from_tokens.update(named)
        self.callers: dict[str, dict[str, Any]] = {}
        """The settings of each configured caller."""
        for name, table, where in config.tables("callers"):
            self.callers[name] = self._read_caller(name, table, where)
        own = (settings.get("approved_by", ()) for settings in self.callers.values())
        self._approvers = set(self._approved_by).union(*own)
        self.reach = read_reach(config)
        self.is_open = not (self.callers or self.issuers)
        """Whether a request needs no credentials."""
        self.anonymous = self._build(ANONYMOUS, {"roles": (OPERATOR,)}, ())
        """Whoever calls a bridge that has no callers configured, or over stdio."""
        self._known = functools.lru_cache(maxsize=10_000)(self._caller)

    def caller(self, name: str, claimed: Iterable[str] = (), expires: float = math.inf) -> Caller:
        """The caller of this name, with the roles that its token `claimed` beside the file's."""
        return self._known(name, tuple(sorted(self._from_tokens.intersection(claimed))), expires)

    def claimable_by(self, issuer: Issuer) -> Collection[str]:
        """The roles that its tokens get by naming them. A further one gets no say over others."""
        if issuer.allowed_roles is not None:
            return issuer.allowed_roles
        if issuer.name == MAIN:
            return self.claimable
        return {n for n in self.claimable if not self.roles[n].operator} - self._approvers

    def again(
        self, name: str, claimed: Iterable[str], expires: float = math.inf, claims: str = ""
    ) -> Caller:
        """The caller of an earlier request, with the roles that it has now."""
        claimed = claimed if self._takes_jwts_of(name) else ()
        who = self.anonymous if name == ANONYMOUS else self.caller(name, claimed, expires)
        return dataclasses.replace(who, claims=claims) if claims else who

    def renewed(self, who: Caller) -> Caller:
        """The caller of a request that has waited. It has no role if it could not sign in now."""
        if who.expires < time.time():
            return Caller(who.name, expires=who.expires)
        if who.name == ANONYMOUS and not self.is_open:
            return Caller(who.name)
        now = self.again(who.name, who.claimed, who.expires, who.claims)
        return dataclasses.replace(now, token=who.token)

    def treats_alike(self, other: "Rules", who: Caller) -> bool:
        """Whether both give this caller the same credentials and the same roles."""
        if who.name == ANONYMOUS:
            return self.is_open and self.anonymous == other.anonymous
        if self.issuers != other.issuers and who.expires < math.inf:
            return False
        is_same = self.caller(who.name, who.claimed) == other.caller(who.name, who.claimed)
        return is_same and self.callers.get(who.name) == other.callers.get(who.name)

    def is_approver(self, who: Caller) -> bool:
        """Whether `who` may approve the calls of anyone."""
        return _has_role(who, self._approvers)

    def is_among_approvers(self, who: Caller, caller: str) -> bool:
        return _has_role(who, self.caller(caller).approved_by)

    def may_approve(self, who: Caller, caller: str) -> bool:
        # Approving one's own call is what a user does, whatever roles one has.
        is_own = who.name == caller != ANONYMOUS and USER not in who.approved_by
        return self.is_among_approvers(who, caller) and not is_own

    def _takes_jwts_of(self, name: str) -> bool:
        issuer, is_subject, _ = name.partition(":")
        if is_subject:
            return any(each.name == issuer for each in self.issuers)
        return bool(self.callers.get(name, {}).get("subjects"))

    def _caller(self, name: str, claimed: tuple[str, ...], expires: float) -> Caller:
        built = self._build(name, self.callers.get(name, {"roles": ()}), claimed)
        return dataclasses.replace(built, expires=expires)

    def _build(self, name: str, settings: dict[str, Any], claimed: tuple[str, ...]) -> Caller:
        names = dict.fromkeys((*settings.get("roles", ()), *claimed))
        roles = tuple(self.roles[each] for each in names)
        if "roles" not in settings and not self.claimable:
            roles += (_EVERY_TOOL,)
        paces = [(role.rate, role.burst) for role in roles if role.rate]
        own = (settings["rate"], settings.get("burst", 1)) if "rate" in settings else None
        versions = (*settings.get("versions", ()), *(e for role in roles for e in role.versions))
        modes = [role.search_mode for role in roles if role.search_mode is not None]
        patience = min((role.answer_within for role in roles), default=math.inf)
        share = max((role.share for role in roles if role.share), default=1.0)
        priority = max((role.priority for role in roles if role.priority), default=1.0)
        budgets = (role.budget for role in roles if role.budget)
        budget = max(budgets, key=lambda each: each.amount / each.period, default=None)
        sizes = (settings.get("max_result"), *(role.max_result for role in roles))
        who = Caller(
            name,
            roles,
            grants=settings.get("grants", ()),
            pace=own or min(paces, default=None),
            approved_by=settings.get("approved_by", self._approved_by),
            claimed=claimed,
            versions=versions,
            search_mode=settings.get("search_mode", max(modes, default=None)),
            answer_within=settings.get("answer_within", patience),
            share=settings.get("share", share),
            priority=settings.get("priority", priority),
            budget=settings.get("budget", budget),
            max_result=min(filter(None, sizes), default=None),
        )
        if name == ANONYMOUS and not self._common_terms:
            return who
        return dataclasses.replace(who, terms=fingerprint([self._common_terms, _rights(who)])[:12])

    def _read_caller(self, name: str, table: object, where: str) -> dict[str, Any]:
        settings = _read(name, table, CALLER_KEYS, where, reserved=ANONYMOUS)
        settings["tokens"] = tuple(token.strip() for token in settings.get("tokens", ()))
        if not all(re.fullmatch(r"[!-~]+", token) for token in settings["tokens"]):
            raise SetupError(f"{where}: tokens must be a list of ASCII strings without spaces.")
        if not any(map(settings.get, CREDENTIAL_KEYS)):
            raise SetupError(f"{where}: a caller needs tokens, subjects or certificates.")
        for issuer, _ in settings.get("subjects", ()):
            self._check_issuer(issuer, where)
        for key in CREDENTIAL_KEYS:
            for other, theirs in self.callers.items():
                if set(settings.get(key, ())) & set(theirs.get(key, ())):
                    raise SetupError(f"{where}: one of its {key} also belongs to {other}.")
        self._check_roles(settings.get("roles", ()), where)
        self._check_roles(settings.get("approved_by", ()), where, USER)
        if self.claimable and "roles" not in settings and not settings.get("subjects"):
            log.warning("%s has no roles, so it may use nothing.", where)
        return settings

    def _check_issuer(self, name: str, where: str) -> None:
        if not (known := [issuer.name for issuer in self.issuers]):
            raise SetupError(f"{where}: subjects are those of JWTs, so they need a [jwt] section.")
        if name == MAIN and name not in known:
            raise SetupError(
                f"{where}: say whose subjects they are, as subjects.{known[0]} = [...]."
            )
        if name not in known:
            raise SetupError(f"{where}: there is no issuer {name!r}. {values.nearest(name, known)}")

    def _check_roles(self, names: Iterable[str], where: str, *more: str) -> None:
        for name in names:
            if name not in (*self.roles, *more):
                hint = values.nearest(name, (*self.roles, *more))
                raise SetupError(f"{where}: there is no role {name!r}. {hint}")


def _common_terms(config: Config) -> dict[str, Any]:
    """What the file holds every caller to. A hook's code may change, as it may in a reload."""
    sections = config.sections
    tools = ((name, table) for name, table in sections.get("tools", {}).items() if table)
    terms = {
        "hooks": sections.get("bridge", {}).get("hooks"),
        "groups": sections.get("workers"),
        "approval": sections.get("approval"),
        "operator": sections.get("roles", {}).get(OPERATOR),
        "guards": {
            f"{name} {k}": table[k] for name, table in tools for k in table if k in GUARD_KEYS
        },
    }
    return {name: value for name, value in terms.items() if value}


def _rights(who: Caller) -> dict[str, Any]:
    """Each is named, and left out if unset, so that releases agree for as long as files do."""
    rights = {
        "name": who.name,
        "roles": {e.name: [sorted(e.tools), e.max_risk, sorted(e.grants)] for e in who.roles},
        "grants": sorted(who.grants),
        "approved_by": sorted(who.approved_by),
        "versions": who.versions,
        "pace": who.pace,
        "budget": who.budget and [who.budget.amount, who.budget.period],
    }
    return {name: value for name, value in rights.items() if value}


def _has_role(who: Caller, names: Iterable[str]) -> bool:
    own = {role.name for role in who.roles} | ({OPERATOR} if who.is_operator else set())
    return not own.isdisjoint(names)


def _read(
    name: str, table: object, keys: dict[str, values.Reader], where: str, reserved: str
) -> dict[str, Any]:
    if name == reserved:
        raise SetupError(f"{where}: the name {name!r} is reserved, so choose another name.")
    if not TOOL_NAME.fullmatch(name):
        raise SetupError(f"{where}: choose another name, of letters, digits, '_' and '-'.")
    settings = values.read_table(table, keys, where)
    if "burst" in settings and "rate" not in settings:
        raise SetupError(f"{where}: burst needs a rate.")
    return settings
