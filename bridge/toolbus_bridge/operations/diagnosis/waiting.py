"""Why a call waits, in words for an operator."""

import math
import time
from enum import StrEnum
from typing import NamedTuple

from toolbus.broker.inquiries import Holding, Live, Phase
from toolbus.model.catalog import Topic
from toolbus.model.envelopes import Link
from toolbus.model.policy import rate_text
from toolbus.stores.controls import Order
from toolbus_bridge.calls.tracking.timing import QUIET
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.operations import provenance
from toolbus_bridge.operations.diagnosis.live_calls import Holdings

SERVICES_PAUSE = "a pause that its service asked for"


class Why(StrEnum):
    """What a call waits for."""

    NO_WORKER = "no_worker"
    SLOTS = "slots"
    CONCURRENCY = "concurrency"
    TURN = "turn"
    BACKOFF = "backoff"
    APPROVAL = "approval"
    PAUSED = "paused"
    CALLER_RATE = "caller_rate"
    QUESTION = "question"
    INNER_CALL = "inner_call"
    LOST_WORKER = "lost_worker"
    STARTING = "starting"


class Reason(NamedTuple):
    why: Why | None
    """None for a call that runs."""
    cause: str
    advice: str = ""
    limit: str | None = None
    until: float = 0.0
    is_slowed: bool = False
    """The turn is held up by a pause that the tool's service has asked for."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, math.ceil(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def limit_text(link: Link, scope: str) -> tuple[str, str]:
    """What to call a rate limit, and what to do about it."""
    rates = (rate_text(r.interval) for r in link.policy.rates if r.scope == scope)
    rate, name, named = next((f" of {each}" for each in rates), ""), link.tool, ""
    limit = f"its rate limit{rate}"
    if scope.startswith("limit."):
        name, named = provenance.limit_name(scope), "--named "
        limit = f"the shared rate limit {name}{rate}"
    command = f"toolbus limit {named}{name} --rate RATE"
    return limit, f"If the service allows more, raise the rate: `{command}`."


def limit_label(link: Link, scope: str) -> str:
    is_named = scope.startswith("limit.")
    return f"limit.{provenance.limit_name(scope)}" if is_named else f"tool.{link.tool}"


def ask_less(link: Link) -> str:
    return f"Set a rate that the service accepts: `toolbus limit {link.tool} --rate RATE`."


def of_call(live: Live, link: Link, holdings: Holdings, behind: Reason) -> Reason:
    """`behind` is why the calls in its queue wait. `Estimator` adds how long a turn takes."""
    if live.paced_until is not None:
        cause = "Waits for its caller's own rate limit."
        advice = "Have the caller slow down, or raise the rate of the caller or its role."
        return Reason(Why.CALLER_RATE, cause, advice, f"caller.{live.caller}", live.paced_until)
    if held := holdings.by_call.get((live.link, live.id)):
        is_paused = behind.why is Why.PAUSED and held[1].phase in (Phase.STARTING, Phase.TURN)
        return behind if is_paused else _of_holding(link, *held)
    if 0 < live.held_at < time.time() - QUIET and behind.why is Why.STARTING:
        return _LOST
    # A worker has said that it has the call, so it is not queued behind those of the others.
    is_busy = behind.why in (Why.TURN, Why.SLOTS, Why.CONCURRENCY)
    return _LOST if is_busy and live.held_at and live.link in holdings.silent else behind


def of_queue(catalog: LocalCatalog, link: Link, holdings: Holdings, pause: Order | None) -> Reason:
    """Why no worker takes the next call."""
    tool, held = link.tool, holdings.by_queue.get(link.queue, [])
    if pause:
        why, ago = f" ({pause.text})" if pause.text else "", duration(time.time() - pause.at)
        cause = f"{tool} was paused by {pause.by} {ago} ago{why}."
        return Reason(
            Why.PAUSED, cause, f"To let its calls go on, resume it: `toolbus resume {tool}`."
        )
    if not catalog.is_live(link):
        return no_worker(catalog, link)
    limit = link.policy.concurrency
    is_capped = limit is not None and len(held) >= limit
    if not is_capped and (holdings.free_slots[link.queue] > 0 or not held):
        if silent := holdings.silent.get(tool):
            cause = f"{silent[0]} serves {tool} but does not answer."
            advice = "It may be frozen, or dead. See the workers: `toolbus status --all`."
            return Reason(Why.LOST_WORKER, cause, advice)
        if (own := link.policy.concurrency_per_caller) and len(held) >= own:
            cause = f"Each caller may have only {count(own, 'call')} of {tool} in progress."
            return Reason(
                Why.CONCURRENCY, cause, "Raise concurrency_per_caller, if that is too few."
            )
        return Reason(Why.STARTING, "On its way to or from a worker.")
    # More room would only let more calls wait for the same turns.
    if slowed := next((each for each in held if each.phase is Phase.SLOWED), None):
        cause = f"Calls of {tool} are held up by {SERVICES_PAUSE}{eta(slowed.until)}."
        label = limit_label(link, slowed.scope)
        return Reason(Why.TURN, cause, ask_less(link), label, is_slowed=True)
    paced = [each for each in held if each.phase is Phase.TURN]
    if 2 * len(paced) > len(held):
        name, advice = limit_text(link, paced[0].scope)
        cause = f"Queued behind {count(len(paced), 'call')} waiting for a turn under {name}."
        return Reason(Why.TURN, cause, advice, limit_label(link, paced[0].scope))
    retrying = sum(each.phase is Phase.BACKOFF for each in held)
    aside = f", {retrying} of them waiting to retry" if retrying else ""
    if is_capped:
        cause = f"{tool} is at its concurrency limit, with {count(len(held), 'call')} in progress"
        advice = f"If the service allows more, raise it: `toolbus limit {tool} --concurrency N`."
        return Reason(Why.CONCURRENCY, f"{cause}{aside}.", advice)
    cause = f"All slots of the workers of {tool} are busy, with {count(len(held), 'call')}{aside}."
    return Reason(Why.SLOTS, cause, "Start more workers, or raise --slots-per-tool.")


def no_worker(catalog: LocalCatalog, link: Link) -> Reason:
    for problem, topic in problems_of(catalog, link):
        advice = topic.advice or f"See what went wrong: `toolbus status {link.tool}`."
        return Reason(Why.NO_WORKER, f"No worker serves {link.tool}. {problem}", advice)
    where = f" in the group {link.group}" if link.group else ""
    advice = f"Start one{where}: `toolbus worker TARGET`."
    return Reason(Why.NO_WORKER, f"No worker serves {link.tool}.", advice)


def problems_of(catalog: LocalCatalog, link: Link) -> list[tuple[str, Topic]]:
    """What workers report of the tool, or of the mounted server behind it."""
    return [
        (problem, topic)
        for worker in catalog.workers
        for problem, topic in zip(worker.problems, worker.topics, strict=False)
        if topic.covers(link)
    ]


def _of_holding(link: Link, worker: str, held: Holding) -> Reason:
    match held.phase:
        case Phase.RUNNING:
            again = f", in attempt {held.tries}" if held.tries > 1 else ""
            return Reason(None, f"Runs on {worker}{again}.")
        case Phase.ASKING:
            return Reason(Why.QUESTION, f"{link.tool} waits for its caller to answer a question.")
        case Phase.TURN:
            name, advice = limit_text(link, held.scope)
            cause = f"Waits for its turn under {name}."
            return Reason(Why.TURN, cause, advice, limit_label(link, held.scope), held.until)
        case Phase.SLOWED:
            cause = f"The service behind {link.tool} has asked for a pause."
            label = limit_label(link, held.scope)
            return Reason(Why.TURN, cause, ask_less(link), label, held.until, is_slowed=True)
        case Phase.BACKOFF:
            failed = f"Attempt {held.tries} {held.attempts[-1].reason}" if held.attempts else "It"
            cause = f"{failed}, so it backs off before a retry{eta(held.until)}."
            return Reason(Why.BACKOFF, cause, until=held.until)
        case Phase.AWAITING_OWNER:
            return _LOST
    return Reason(Why.STARTING, f"{worker} is starting or finishing it.")


def eta(until: float, roughly: str = "about") -> str:
    left = until - time.time()
    return f", for {roughly} {duration(left)} more" if left > 0 else ""


_LOST = Reason(
    Why.LOST_WORKER,
    "Its worker has gone silent. Within seconds it moves to another, if a repeat is safe.",
)
