"""Give a caller who has to sign in to a server its link, and go on once it has.

A client that takes URL elicitations is asked, and its request waits up here, where it holds no
turn, budget or key. Any other finds the link in its error.
"""

import asyncio
import contextlib
import re
import secrets
import time
from typing import Any

from msgspec.structs import replace

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.credentials import NAME, Need, Way
from toolbus.model.envelopes import TOOLS_CALL
from toolbus.model.errors import BrokerError
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.submission import Next, StartAfreshError, Submission
from toolbus_bridge.credentials.sign_in_waits import PREFIX, SignInWaits
from toolbus_bridge.model.remedies import lack_of
from toolbus_bridge.model.replies import Answer, InputNeeded, Reply
from toolbus_bridge.model.request import Request

LONGEST_WAIT = 300.0
_TICK, _LOOK_EVERY = 0.25, 5.0
"""How often a wait looks at its client, and unless it hears of a change, at the broker."""
_KEY = "sign-in"
_ASKED_BY_A_USER = (TOOLS_CALL, "resources/read", "prompts/get")
_STATE = re.compile(rf"{PREFIX}({NAME.pattern})/([\d.-]{{1,64}})")


@only_for(lambda traits: traits.needs_credentials or traits.has_fallback)
@only_if(lambda submission: submission.request.is_for_caller)
async def sign_in(
    gate: Gate, waits: SignInWaits, stopping: asyncio.Event, below: Next, submission: Submission
) -> Reply:
    request, client = submission.request, submission.request.client
    asked = _STATE.fullmatch(request.given.get("requestState") or "")
    if (
        asked
        and not request.waited
        and _has_accepted(request)
        and _needs(waits, submission, asked[1])
    ):
        await _wait(gate, waits, stopping, request, asked[1], asked[2])
        raise StartAfreshError
    reply = await below(submission)
    if not (isinstance(reply, Answer) and (lack := lack_of(reply.outcome))):
        return reply
    reply.link, name = waits.links.to_remedy(lack, client.caller, client.headers), lack.need.name
    if asked or not (reply.link and _can_ask(request) and waits.has_place(client.caller)):
        return reply
    try:
        before = await waits.mark(name, client.caller)
    except BrokerError:
        return reply
    message = f"{reply.outcome.failure.tool} {lack.reason}."
    params, id_ = {"mode": "url", "url": reply.link, "message": message}, secrets.token_hex(16)
    if not await request.channel.ask(f"{PREFIX}{name}/{id_}", _question(params, elicitationId=id_)):
        return InputNeeded(reply.call, {_KEY: _question(params)}, f"{PREFIX}{name}/{before}")
    if not await _wait(gate, waits, stopping, request, name, before):
        return reply
    await client.notify("notifications/elicitation/complete", {"elicitationId": id_})
    raise StartAfreshError


def _needs(waits: SignInWaits, submission: Submission, name: str) -> bool:
    """Whether this request could have been asked for that sign-in. Anyone can make a state up."""
    request, tool, need = submission.request, submission.tool, Need(name, Way.OAUTH)
    who = request.client.who
    if not (who.may_use(tool.link, request.prompt) or request.only_lists):
        return False
    has_fallback = bool(tool.link.policy.fallback)
    return need in tool.definition.needs or (
        has_fallback and need in waits.holdings.servers.needs_of(who)
    )


def _can_ask(request: Request) -> bool:
    """Nobody is asked twice in one request, since a second sign-in would do no better."""
    channel = request.channel
    takes_urls = "url" in channel.capabilities.get("elicitation", ()) and not channel.has_task
    return takes_urls and request.method in _ASKED_BY_A_USER and not request.waited


def _question(params: dict[str, str], **more: str) -> dict[str, Any]:
    return {"method": "elicitation/create", "params": params | more}


def _has_accepted(request: Request) -> bool:
    answer = (request.given.get("inputResponses") or {}).get(_KEY)
    return isinstance(answer, dict) and answer.get("action") == "accept"


async def _wait(
    gate: Gate,
    waits: SignInWaits,
    stopping: asyncio.Event,
    request: Request,
    name: str,
    before: str,
) -> bool:
    """Whether the caller has signed in. That may end on any bridge, so the broker is watched."""
    # A sign-in at the last moment must leave the call some of the time that its client has given.
    until = request.came + min(LONGEST_WAIT, request.patience, request.seconds / 2)
    client, has_signed_in, look_at = request.client, None, 0.0
    if waits.has_place(client.caller):
        with waits.watching(name, client.caller) as changed:
            while not (client.is_disconnected() or stopping.is_set()):
                if (is_over := time.time() > until) or changed.is_set() or time.time() > look_at:
                    changed.clear()
                    look_at = time.time() + _LOOK_EVERY
                    with contextlib.suppress(BrokerError):
                        has_signed_in = await waits.has_signed_in(name, client.caller, before)
                    if is_over or has_signed_in is not None:
                        break
                    await request.channel.tell_of_wait(f"Waits for you to sign in to {name}.")
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _TICK)
    request.waited = max(time.time() - request.came, 1e-6)
    request.client = replace(client, who=gate.rules.renewed(client.who))
    return bool(has_signed_in) and not client.is_disconnected()
