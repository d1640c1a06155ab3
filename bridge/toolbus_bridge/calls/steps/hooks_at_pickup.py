"""Run the hooks again, around the result of a task, each time that its caller fetches it."""

import contextlib
from typing import SupportsBytes

import msgspec

from toolbus.model import sent_arguments
from toolbus.model.envelopes import TOOLS_CALL, Call
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.hook_marks import HookMark
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus.telemetry import tracing
from toolbus_bridge.calls.pickup import Fetch, Pickup
from toolbus_bridge.calls.repeats.recognition import Recognition
from toolbus_bridge.calls.steps.hooks import come_out
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.own_lists import OwnLists
from toolbus_bridge.hooks import answers
from toolbus_bridge.hooks.in_force import HooksInForce
from toolbus_bridge.hooks.run import GoneArguments, StoppedError
from toolbus_bridge.model.events import Events, Hooked
from toolbus_bridge.model.refusal import BROKER_AWAY, RefusedError
from toolbus_bridge.model.replies import Answer
from toolbus_bridge.model.request import Request


async def hooks_at_pickup(
    hooks_in_force: HooksInForce,
    catalog: LocalCatalog,
    own_lists: OwnLists,
    payloads: Payloads,
    recognition: Recognition,
    events: Events,
    below: Fetch,
    pickup: Pickup,
) -> Answer:
    answer, call = await below(pickup), pickup.call
    passage = hooks_in_force.passage(call, pickup.client.who)
    if not passage or answer.is_still_running:
        return answer
    try:
        tool = await _as_listed(catalog, own_lists, call)
        arguments = await _arguments_of(payloads, call)
    except BrokerError:  # The task shows as working, so its caller asks again.
        return Answer(call, RefusedError(Kind.STILL_RUNNING, BROKER_AWAY).outcome(call))
    attributes = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.id}
    with contextlib.closing(passage), tracing.span("tasks/get", attributes, parent=call.trace):
        try:
            own = await passage.go_in(arguments)
        except StoppedError as stopped:
            answer = answers.withheld(answer, stopped)
            events.tell(Hooked(answer, (HookMark(stopped.hook, stopped.did),)))
        else:
            answer = await come_out(events, passage, answer, tool, own)
    if answer.is_owed and call.repeat_window and isinstance(arguments, bytes):
        given = {"arguments": msgspec.json.decode(arguments)}
        request = Request(call.id, TOOLS_CALL, given, pickup.client)
        with contextlib.suppress(BrokerError, RefusedError):
            await recognition.owe(request, call, pickup.outcome)
    return answer


async def _as_listed(catalog: LocalCatalog, own_lists: OwnLists, call: Call) -> CatalogEntry | None:
    """The called tool, whose output schema the caller holds the result to."""
    known = catalog.known_as(call.tool)
    tool = next((each for each in known if each.link.queue == call.links[0].queue), None)
    tool = tool or catalog.index.tool(call.tool)
    return await own_lists.as_listed(tool, call.caller) if tool and tool.is_personal else tool


async def _arguments_of(payloads: Payloads, call: Call) -> SupportsBytes:
    """As the caller sent them."""
    with contextlib.suppress(PayloadGoneError):
        if params := msgspec.json.decode(await payloads.unpack(call.kept_params or call.params, 0)):
            return msgspec.json.encode(sent_arguments.restored(params))
    return GoneArguments()
