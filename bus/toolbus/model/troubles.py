"""What only one bridge knows to be wrong. It is told on request, and is never stored."""

from toolbus.model.codec import Record


class Setbacks(Record):
    """Recent calls of one tool that got no answer, through no mistake of their callers."""

    tool: str
    count: int
    reason: str
    """The last one's: the rest of a sentence that starts with the tool's name."""
    age: float
    """The seconds since the last one."""
    ages: list[float] = []
    """The same for each of the latest few, which another bridge's answer may have come between."""


class Troubles(Record):
    refused: list[Setbacks] = []
    """Calls that the bus did not let run."""
    failed: list[Setbacks] = []
    """Calls that ran and failed, with no answer in between."""
    limits: list[str] = []
    """A sentence on each of the broker's limits that the bridge has just met."""
    problems: list[str] = []
    """Such as an edit that it has rejected."""
    is_blind: bool = False
    """Its heartbeats do not come back, so its copy of the catalog may be out of date."""
    missed: list[Setbacks] = []
    """Calls that were told that there is no such tool, though there has been one."""
    answered: dict[str, float] = {}
    """For the tools that have answered most lately, the seconds since they did."""
    idle_hooks: list[str] = []
    """A sentence on each pattern of a hook that matches no tool."""
