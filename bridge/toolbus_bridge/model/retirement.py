"""The three stages in which a tool version goes out of use, and what callers are told of them."""

import time
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from toolbus.model.errors import Kind
from toolbus.model.policy import Policy
from toolbus_bridge.model.refusal import RefusedError

META = "toolbus/retirement"


class Stage(StrEnum):
    ACTIVE = "active"
    DEPRECATED = "deprecated"
    SUNSET = "sunset"
    REMOVED = "removed"

    @property
    def runs(self) -> bool:
        return self in (Stage.ACTIVE, Stage.DEPRECATED)


def stage(policy: Policy) -> Stage:
    if not policy.is_retiring:
        return Stage.ACTIVE
    for reached, since in ((Stage.REMOVED, policy.removed), (Stage.SUNSET, policy.sunset)):
        if since is not None and since <= time.time():
            return reached
    return Stage.DEPRECATED


def facts(policy: Policy) -> dict[str, Any]:
    """For programs."""
    said = {"stage": stage(policy), "sunset": _last_day(policy), "replacement": policy.replacement}
    return {key: value for key, value in said.items() if value}


def notice(subject: str, policy: Policy) -> str:
    """For a model. It holds no free text, which would reach the model past a pin."""
    day = _last_day(policy)
    if stage(policy).runs:
        state = "is deprecated" + (f", and stops running on {day}" if day else "")
    else:
        state = "is retired, and no longer runs"
    advice = f" Use {policy.replacement} instead." if policy.replacement else ""
    return f"{subject} {state}.{advice}"


def refusal(version: str, policy: Policy, running: list[str]) -> RefusedError:
    """`running` are the tool's other versions."""
    if policy.replacement:
        advice = f"call {policy.replacement} instead"
    else:
        advice = f"move to version {' or '.join(running)}" if running else "use another tool"
    return RefusedError(Kind.NOT_FOUND, f"{version} is retired", advice=advice)


def _last_day(policy: Policy) -> str:
    end = min((each for each in (policy.sunset, policy.removed) if each is not None), default=0)
    return datetime.fromtimestamp(end, UTC).date().isoformat() if end else ""
