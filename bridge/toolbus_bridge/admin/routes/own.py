"""`/own/tasks` and `/own/keys`: what lets any caller find its calls again."""

from toolbus.model.batches import OwnKeys
from toolbus.stores.keys import Keys
from toolbus.stores.ledger import Ledger
from toolbus_bridge.admin.routing import BAD_LIMIT, LIMIT, AdminRequest, Needs, Route, parameter
from toolbus_bridge.calls.own_tasks import OwnTaskList, OwnTasks

_QUERY = {"limit": LIMIT, "cursor": parameter("That of an earlier answer, to get older tasks.")}


@Route("GET", "/own/tasks", Needs.CALLER, query=_QUERY, errors=BAD_LIMIT)
async def list_own_tasks(request: AdminRequest, tasks: OwnTasks) -> OwnTaskList:
    """List your own tasks, newest first."""
    cursor = request.filters(_QUERY).get("cursor", "")
    return await tasks.page(request.who.name, request.count("limit", 100, 1000), cursor)


@Route("GET", "/own/keys", Needs.CALLER)
async def own_keys(request: AdminRequest, keys: Keys, ledger: Ledger) -> OwnKeys:
    """Say how your idempotency keys are kept. A repeat can send that as `toolbus/first-sent`."""
    return OwnKeys(request.who.name, keys.terms(request.who.name, await ledger.generation()))
