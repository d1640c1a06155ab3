"""What a worker needs from a source of tools, and what the source can tell it."""

import logging
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec.structs import replace

from toolbus.broker.signals import ElicitationCompleted, ResourceUpdated
from toolbus.config.policies import Policies
from toolbus.model import codec
from toolbus.model.catalog import Definition
from toolbus.model.errors import SetupError
from toolbus.model.evidence import Evidence
from toolbus.model.names import TOOL_NAME
from toolbus.model.policy import DECORATOR
from toolbus.model.tools import schemas
from toolbus.model.tools.checksums import checksum
from toolbus_workers.model.adapting.adapted_tool import AdaptedTool
from toolbus_workers.model.caching import Blind, settle_cache
from toolbus_workers.model.evidence import traced
from toolbus_workers.model.keyring import Keyring
from toolbus_workers.model.library import Library
from toolbus_workers.model.tool import Tool

log = logging.getLogger(__name__)

MAX_DEFINITION = 256 * 1024
LONGEST_CLOSE = 20.0
"""How many seconds a stopping worker gives its sources to close what they hold."""
News = ResourceUpdated | ElicitationCompleted


class OversizeError(SetupError):
    """A definition is over `MAX_DEFINITION`."""


class Outlet(Protocol):
    """How one source speaks to its worker."""

    is_dry_run: bool
    """No tool will be called, so a source need open only what listing takes."""
    keyring: Keyring | None
    """Callers' own credentials. A dry run has no broker, and so none."""

    def offer(self, tools: Sequence[Tool], problems: Sequence[str]) -> None:
        """Replace all of the source's tools. Each problem is a sentence for the operator."""

    def pause(self, *problems: str, server: str = "") -> None:
        """The source is down. Its calls wait in the queue, where another worker can take them.

        A mount names its `server` as a `Topic` does, so that bridges can say why its calls wait.
        """

    def explain(self, problem: str, evidence: Evidence, tools: Sequence[str] = ()) -> None:
        """Have operators shown this beside a problem of the next `offer` or `pause`.

        It is also shown with the `tools` that the problem keeps from being offered.
        """

    def announce(self, news: News) -> None:
        """Have the bridges tell their clients of something that happened outside any call."""

    def on_warm(self, wake: Callable[[], None]) -> None:
        """Call `wake` whenever a bridge expects a call of one of the source's tools."""


class Source(Protocol):
    """Where tools come from. `targets.py` lists the kinds."""

    origin: str
    """How messages name it."""

    async def run(self, outlet: Outlet) -> None:
        """Offer tools, and again whenever they change. They are served even after this returns.

        Raise SetupError to tell operators why there are none.
        To keep something open for them, wait here. It is cancelled after the worker's last call.
        """


async def run_source(source: Source, outlet: Outlet) -> None:
    """A source that breaks costs only its own tools, and operators are told which it was."""
    try:
        await source.run(outlet)
    except SetupError as error:
        outlet.pause(f"{source.origin}: {error}")
    except Exception as error:
        log.exception("%s has failed.", source.origin)
        problem = f"{source.origin} has failed with {type(error).__name__}; see the log."
        outlet.explain(problem, traced(error))
        outlet.pause(problem)


def define(tool: Tool, policies: Policies, sandbox: str = "", blind: Blind = str) -> Definition:
    """The catalog's entry for a tool that `adapt` gave. Raises SetupError if it cannot serve."""
    if not TOOL_NAME.fullmatch(tool.name):
        allowed = "1 to 128 letters, digits, '_', '.' or '-'"
        raise SetupError(f"{tool.origin}: the name {tool.name[:200]!r} must be {allowed}.")
    for key in ("inputSchema", "outputSchema"):
        if key in tool.listing and (flaw := schemas.flaw(tool.listing[key])):
            raise SetupError(f"{tool.origin}: the {key} of {tool.name} is not valid ({flaw}).")
    for warning in tool.warnings:
        log.warning("%s", warning)
    is_library = isinstance(tool, Library)
    policy = (policies.without_globs() if is_library else policies).resolve(
        tool.name, tool.declared, tool.version
    )
    if policy.resumable and tool.declared_by != DECORATOR:
        raise SetupError(
            f"{tool.origin}: {tool.name} cannot be resumable, since only a Toolset's function has "
            "ctx.call. Remove that setting, or call the tool from a function that is resumable."
        )
    definition = Definition(
        tool.name, tool.version, tool.listing, policy, tool.provider, is_library
    )
    definition.takes_null_for_nothing = tool.takes_null_for_nothing
    definition.needs = tool.needs
    definition.sandbox = tool.sandbox or sandbox
    definition.examples = policies.examples(tool.name, tool.declared, tool.version)
    if not is_library:
        definition.sources = policies.sources(
            tool.name, tool.version, tool.declared, tool.declared_by
        )
    if isinstance(tool, AdaptedTool):
        definition.policy = replace(policy, adapted=tool.adapted)
        definition.examples = tool.examples(definition.examples)
    try:
        definition.checksum = checksum(tool.listing)
    except ValueError as error:
        raise SetupError(f"{tool.origin}: {tool.name} has no checksum ({error}).") from None
    settle_cache(definition, tool, policies, blind)
    if len(codec.encode(definition)) > MAX_DEFINITION:
        limit = MAX_DEFINITION // 1024
        raise OversizeError(f"{tool.origin}: the definition of {tool.name} is over {limit} KiB.")
    return definition
