"""Make the call, and have log lines name it and mask its secrets from here on."""

import time
from collections.abc import Awaitable

from msgspec.structs import replace

from toolbus.model.call_ids import new_call_id
from toolbus.model.envelopes import TOOLS_CALL, Call
from toolbus.model.outcomes import Hop
from toolbus.model.payload import Payload
from toolbus.telemetry import tracing
from toolbus.telemetry.logs import current_call
from toolbus.telemetry.masking import Secrets, current_secrets
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.calls.tracking.timing import answer_margin
from toolbus_bridge.credentials.holdings import Holdings
from toolbus_bridge.hooks.in_force import HooksInForce
from toolbus_bridge.model.replies import Reply


def envelope(
    process: str,
    holdings: Holdings,
    hooks_in_force: HooksInForce,
    below: Next,
    submission: Submission,
) -> Awaitable[Reply]:
    request, link = submission.request, submission.tool.link
    channel, who = request.channel, request.client.who
    now, seconds = time.time(), min(link.policy.deadline, request.seconds - request.waited)
    ranges = request.ranges if request.method == TOOLS_CALL else ()
    call = submission.call = Call(
        id=request.call_id or new_call_id(),
        tool=link.tool,
        links=(replace(link, ranges=ranges) if ranges else link,),
        hop=Hop(0, now),
        params=Payload(),
        deadline=now + seconds - answer_margin(seconds),
        bridge=process,
        caller=who.name,
        kept=channel.takes_tasks or submission.key is not None,
        keyless=channel.takes_tasks and submission.key is None,
        patient=channel.takes_tasks,
        hurried=seconds < link.policy.deadline,
        method=request.method,
        wants_progress=channel.wants_progress,
        log_level=channel.log_level,
        capabilities=channel.capabilities,
        session=channel.session,
        roots_changed=channel.roots_changed,
        trace=tracing.carrier(request.trace),
        roles=who.claimed,
        caller_roles=who.role_names,
        claims=who.claims,
        is_stranger=request.is_stranger or holdings.is_stranger(who.name),
        is_unasked=request.only_lists and request.is_check,
        wants_whole_result=channel.takes_tasks and request.wants_whole_result,
        approval=request.approval,
        doubted=request.doubted,
        replay_of=request.replay_of,
        replayed_by=request.replayed_by,
        weight=who.weight,
        lineage=request.lineage,
        terms=who.terms,
    )
    submission.chain = (submission.tool,)
    if hooks_in_force.current.hooks and request.method == TOOLS_CALL and not request.only_lists:
        submission.hooks = hooks_in_force.passage(call, who)
    current_call.set(call)
    given = [request.arguments, request.meta, request.given.get("uri")]
    current_secrets.set(Secrets(given, lambda: call.sensitive))
    return below(submission)
