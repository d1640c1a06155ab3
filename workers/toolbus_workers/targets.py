"""What `toolbus worker` is given: Python code, `mcpServers` files, OpenAPI documents, `builtin`."""

import re
from collections.abc import Callable, Iterable, Sequence

from toolbus.config.config_file import SERVERS_FILE, Config
from toolbus.config.policies import Policies
from toolbus_workers import builtin, python_targets
from toolbus_workers.config.service_entries import entry_for_document
from toolbus_workers.entry_sources import EntrySources, source_of
from toolbus_workers.model.source import Source
from toolbus_workers.python_targets import existing
from toolbus_workers.sources.python.function_source import Functions
from toolbus_workers.sources.python.toolset import Toolset

KINDS: dict[str, Callable[[str, Config], Iterable[Source | Toolset | EntrySources]]] = {
    builtin.TARGET: lambda _, config: builtin.toolsets(config),
    r"https?://.+": lambda target, _: [source_of(entry_for_document(target))],
    SERVERS_FILE.pattern: lambda target, _: [EntrySources(existing(target))],
    r".*": lambda target, _: python_targets.load(target),
}
"""The kinds of target. The first whose pattern matches all of a target loads it."""


class Targets:
    def __init__(self, targets: Sequence[str], policies: Policies, config: Config) -> None:
        """Load the targets. A mistake in Python code or in the policy is a SetupError."""
        loaded: list[Source | Toolset | EntrySources] = []
        for target in dict.fromkeys(targets):
            kind = next(each for each in KINDS if re.fullmatch(each, target, re.DOTALL))
            loaded += KINDS[kind](target, config)
        # Toolsets are checked against each other, so together they are one source.
        functions = Functions([each for each in loaded if isinstance(each, Toolset)], policies)
        others = (each for each in loaded if not isinstance(each, Toolset | EntrySources))
        self.local = [functions, *others]
        """The sources whose code runs in this process."""
        self.files = [each for each in loaded if isinstance(each, EntrySources)]

    @property
    def sources(self) -> list[Source]:
        return [*self.local, *(each for file in self.files for each in file.sources)]


def load(targets: Sequence[str], policies: Policies, config: Config) -> list[Source]:
    return Targets(targets, policies, config).sources
