"""What the bridge offers under each name, and who gets a name that two sources offer.

The higher priority does. Between equals nobody does, so the order of starting never decides.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from mcp import InvalidUriTemplate, UriTemplate

from toolbus.model import policy
from toolbus.model.catalog import PYTHON
from toolbus.model.envelopes import Link
from toolbus.model.names import RESULT_READER
from toolbus_bridge.catalog.apps import AppIndex
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.version_choice import choose, preferred_first
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.retirement import Stage

ALIAS = "toolbus://"
"""`toolbus://<library>/<uri>` names one library's resource when two have the same URI."""


def library_id(library: CatalogEntry) -> str:
    return library.provider.id


def alias(library: CatalogEntry, uri: str) -> str:
    return f"{ALIAS}{library_id(library)}/{uri}"


def _grouped(pairs: Iterable[tuple[str, CatalogEntry]]) -> dict[str, list[CatalogEntry]]:
    groups: dict[str, list[CatalogEntry]] = defaultdict(list)
    for name, listed in pairs:
        if listed not in groups[name]:
            groups[name].append(listed)
    return dict(groups)


def _rivalry(what: str, sources: set[str]) -> str | None:
    if len(sources) == 1:
        return None
    return (
        f"{' and '.join(sorted(sources))} offer {what} alike, so it is withheld. "
        'Give one of them a "prefix", a "rename" or a higher "priority".'
    )


class CatalogIndex:
    def __init__(
        self,
        listed: list[CatalogEntry],
        is_live: Callable[[Link], bool],
        withheld: Mapping[CatalogEntry, str] | None = None,
    ) -> None:
        """`withheld` are those of `listed` that must not be offered, each with the reason."""
        self._is_live = is_live
        self.withheld = withheld or {}
        self.problems: list[str] = list(dict.fromkeys(self.withheld.values()))
        self.contested: dict[str, str] = {}
        """For each tool that two sources offer alike, the problem that says so."""
        self._stages = {each: each.stage for each in listed if each.link.policy.is_retiring}
        listed = [e for e in listed if e not in self.withheld and e.stage is not Stage.REMOVED]
        self.personal = {each.provider.id: each for each in listed if each.is_personal}
        """An entry of each server that lists for each caller."""
        self.connects = {each.provider.id: each for each in listed if each.is_connect}
        """The connect tool of each."""
        self.cached = [each for each in listed if each.definition.caching]
        self.cached_with_state = {e.provider.id for e in self.cached if e.provider.may_keep_state}
        """The mounted servers in which a caller's write can outdate a cached result."""
        self.tools: dict[str, list[CatalogEntry]] = {}
        """Each tool's versions, the one that a call gets first."""
        tools = ((each.link.tool, each) for each in listed if not each.definition.is_library)
        for name, rivals in sorted(_grouped(tools).items()):
            best = self.strongest(rivals)
            if problem := _rivalry(f"the tool {name}", {e.provider.id or "Python" for e in best}):
                self.contested[name] = problem
            elif name == RESULT_READER:
                self.contested[name] = f"A tool is withheld, since {name} is reserved. Rename it."
            else:
                self.tools[name] = preferred_first(best, is_live)
        self.problems += self.contested.values()
        libraries = sorted((each for each in listed if each.definition.is_library), key=library_id)
        self.libraries = {library_id(each): each for each in libraries}
        self.prompts: dict[str, CatalogEntry] = {}
        for name, rivals in sorted(self._by("prompts", "name").items()):
            best = self.strongest(rivals)
            if problem := _rivalry(f"the prompt {name}", set(map(library_id, best))):
                self.problems.append(problem)
            else:
                self.prompts[name] = best[0]
        self.by_template = self._by("templates", "uriTemplate")
        self.by_uri = _grouped(
            (uri, each) for each in libraries for uri in each.definition.listing["uris"]
        )
        self.apps = AppIndex(self.tools, self.libraries)
        self.problems += self.apps.withheld.values()
        self.doubts: list[str] = []
        """Those of the problems that keep no call from its tool."""
        self._find_cycles()
        self._find_missing_fallbacks()
        self.problems += self.doubts

    @property
    def is_outdated(self) -> bool:
        """Whether a date of retirement has come since it was made."""
        return any(tool.stage is not stage for tool, stage in self._stages.items())

    def _by(self, items: str, key: str) -> dict[str, list[CatalogEntry]]:
        libraries = self.libraries.values()
        return _grouped(
            (i[key], each) for each in libraries for i in each.definition.listing[items]
        )

    def strongest(self, rivals: list[CatalogEntry]) -> list[CatalogEntry]:
        """Those of the highest priority. A source that has stopped is no rival to one that runs."""
        highest = max((each.provider.priority for each in rivals), default=0)
        best = [each for each in rivals if each.provider.priority == highest]
        live = {each.provider.id for each in best if self._is_live(each.link)}
        best = [each for each in best if each.provider.id in live or not live]
        # Libraries from Python files of one name that overlap are one file, in a rolling deploy.
        is_python = all(each.provider.id.startswith(f"{PYTHON}-") for each in best)
        return best[:1] if is_python and len({each.link.tool for each in best}) == 1 else best

    def tool(self, name: str, ranges: tuple[str, ...] = ()) -> CatalogEntry | None:
        """The version that a call with these ranges gets."""
        return choose(self.tools.get(name, ()), ranges, self._is_live)

    def tools_for(
        self,
        who: Caller,
        with_app_only: bool = False,
        shows: Callable[[CatalogEntry], bool] = lambda _: False,
    ) -> dict[str, CatalogEntry]:
        """The version of each tool that this caller's calls get, where its roles allow that.

        Of the servers that list for each caller, it has only the tools that `shows` accepts.
        """
        chosen = ((name, self.tool(name, who.ranges_for(name))) for name in self.tools)
        return {
            name: tool
            for name, tool in chosen
            if tool and who.may_use(tool.link) and (with_app_only or not tool.is_app_only)
            if not tool.is_personal or shows(tool)
        }

    def public_uri(
        self, library: CatalogEntry, uri: str, owners: dict[str, list[CatalogEntry]]
    ) -> str:
        """A URI or template as it is listed: unchanged, unless another library has it too."""
        rivals = owners.get(uri, [])
        is_own = len(rivals) < 2 or self.strongest(rivals) == [library]
        return uri if is_own else alias(library, uri)

    @cached_property
    def with_max_result(self) -> list[CatalogEntry]:
        return [e for each in self.tools.values() for e in each if e.link.policy.max_result]

    @cached_property
    def prompt_listings(self) -> dict[str, dict[str, Any]]:
        return {
            prompt["name"]: prompt
            for library in self.libraries.values()
            for prompt in library.definition.listing["prompts"]
            if self.prompts.get(prompt["name"]) is library
        }

    @cached_property
    def template_listings(self) -> dict[str, dict[str, Any]]:
        listings = {}
        for library in self.libraries.values():
            for template in library.definition.listing["templates"]:
                uri = self.public_uri(library, template["uriTemplate"], self.by_template)
                listings[uri] = template | {"uriTemplate": uri}
        return listings

    @cached_property
    def matchers(self) -> list[tuple[UriTemplate, list[CatalogEntry]]]:
        matchers = []
        for template, libraries in self.by_template.items():
            with contextlib.suppress(InvalidUriTemplate):
                matchers.append((UriTemplate.parse(template), libraries))
        return matchers

    def changes_since(self, before: "CatalogIndex") -> list[str]:
        def lists(index: CatalogIndex) -> dict[str, object]:
            libraries = index.libraries.values()
            uris = sum(each.definition.listing["uri_count"] for each in libraries)
            tools = [(e, index._stages.get(e)) for each in index.tools.values() for e in each]
            return {
                "tools": (tools, index.apps.own_names, index.apps.withheld),
                "prompts": index.prompt_listings,
                "resources": (list(index.by_uri), uris, index.template_listings),
            }

        old, new = lists(before), lists(self)
        return [name for name in new if new[name] != old[name]]

    def _find_cycles(self) -> None:
        """Report cycles that span workers, since no worker can see them."""

        def fallbacks(name: str) -> tuple[policy.Fallback, ...]:
            return tool.link.policy.fallback if (tool := self.tool(name)) else ()

        paths = filter(None, (policy.find_cycle(name, fallbacks) for name in reversed(self.tools)))
        distinct = {frozenset(path): " -> ".join(path) for path in paths}
        self.doubts += [
            f"The fallbacks form a cycle: {path}. A call never returns to a tool that it has tried."
            for path in distinct.values()
        ]

    def _find_missing_fallbacks(self) -> None:
        """A misspelt one would otherwise first show in an outage."""
        wanted_by = {
            fallback.tool: name
            for name, versions in self.tools.items()
            for fallback in versions[0].link.policy.fallback
        }
        withheld = {each.link.tool for each in self.withheld}
        for missing in sorted(wanted_by.keys() - self.tools.keys() - withheld):
            self.doubts.append(
                f"{wanted_by[missing]} falls back to {missing}, which no worker offers."
            )
