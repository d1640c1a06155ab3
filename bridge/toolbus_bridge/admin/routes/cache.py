"""Empty the cache, for one tool or for all."""

from msgspec import Struct

from toolbus.stores.cache import Cache
from toolbus_bridge.admin.routes.tools import NO_TOOL, versions_of
from toolbus_bridge.admin.routing import AdminRequest, Route
from toolbus_bridge.catalog.local_catalog import LocalCatalog


class Emptied(Struct):
    tools: list[str]
    """Those that have `cache`. The next call of each runs."""


async def _about(request: AdminRequest) -> dict[str, object]:
    return dict(request.path_params)


@Route("DELETE", "/admin/tools/{tool}/cache", action="empty cache", about=_about, errors=NO_TOOL)
async def empty_cache(request: AdminRequest, cache: Cache, catalog: LocalCatalog) -> Emptied:
    """Remove the cached results of a tool, for all callers and on all bridges.

    A call that is under way is answered, but its result is not kept.
    """
    versions = versions_of(request, catalog)
    await cache.empty(request.path_params["tool"])
    return Emptied(sorted({each.link.tool for each in versions if each.definition.caching}))


@Route("DELETE", "/admin/cache", action="empty cache", about=_about)
async def empty_whole_cache(request: AdminRequest, cache: Cache, catalog: LocalCatalog) -> Emptied:
    """Remove the cached results of every tool."""
    await cache.empty()
    return Emptied(sorted({each.link.tool for each in catalog.known if each.definition.caching}))
