"""Whose a resource's URI is, by what the catalog says.

A URI can hold a private path or a signature, so it is never tried on one server after another.
"""

import functools
import re
from collections import defaultdict

from toolbus_bridge.catalog.index import CatalogIndex, library_id
from toolbus_bridge.catalog.listing import CatalogEntry

# All servers share the web, so there a host is to a server what a scheme is elsewhere.
_NAMESPACE = re.compile(r"https?://[^/?#]*|[^:]*:", re.IGNORECASE)


def listing(index: CatalogIndex, uri: str) -> list[CatalogEntry]:
    """The libraries that list it, or have a template for it."""
    matching = (each for t, some in index.matchers if t.match(uri) is not None for each in some)
    return index.by_uri.get(uri) or index.by_template.get(uri) or list(dict.fromkeys(matching))


def likely(index: CatalogIndex, uri: str) -> list[CatalogEntry]:
    """The libraries that may have a URI that none lists."""
    if library := only_source(index):
        return [library]
    found = index.apps.pages.get(uri) or _by_start(index, uri)
    return list(found or _namespaces(index).get(_namespace(uri), set()))


def _by_start(index: CatalogIndex, uri: str) -> set[CatalogEntry]:
    """Many servers read a template more loosely than RFC 6570, as `{path}` for one with slashes."""
    starts = ((template.partition("{")[0], some) for template, some in index.by_template.items())
    # A start that is a scheme alone says no more than the scheme does.
    telling = ((start, some) for start, some in starts if start.partition(":")[2].strip("/"))
    return {each for start, some in telling if uri.startswith(start) for each in some}


@functools.lru_cache(maxsize=1)
def only_source(index: CatalogIndex) -> CatalogEntry | None:
    """The library of a bus that has one server and nothing else, and so stands for that server."""
    tools = (tool for versions in index.tools.values() for tool in versions)
    sources = {library_id(each) for each in (*tools, *index.libraries.values())}
    return index.libraries.get(sources.pop()) if len(sources) == 1 else None


@functools.lru_cache(maxsize=1)
def _namespaces(index: CatalogIndex) -> dict[str, set[CatalogEntry]]:
    owners = defaultdict(set)
    for uri, libraries in (*index.by_uri.items(), *index.by_template.items()):
        if namespace := _namespace(uri):
            owners[namespace].update(libraries)
    return owners


def _namespace(uri: str) -> str:
    return match[0].lower() if (match := _NAMESPACE.match(uri)) else ""
