"""Keeps a tool's evidence from the confined workers of another group, further down its chain.

They are sent the call, and can read its ledger record and its dead letter. The bridge that follows
the call has heard the evidence, and puts it back into the outcome.
"""

from typing import TypeVar

from msgspec.structs import replace

from toolbus.model.envelopes import Call
from toolbus.model.evidence import ELSEWHERE
from toolbus.model.outcomes import Attempt, Ending, Failure, Hop, Outcome

E = TypeVar("E", Hop, Outcome, Ending)
H = TypeVar("H", Attempt, Failure)


def for_group(call: Call) -> Call:
    """The call as the workers of its current link may read it."""
    hop = withheld(call.hop, call)
    return call if hop is call.hop else replace(call, hop=hop)


def withheld(ending: E, call: Call) -> E:
    """`ending` as the workers of the call's current link may read it."""
    if not (call.hop.link and (group := call.link.group)):
        return ending
    own = {link.tool for link in call.links if link.group == group}

    def shown(each: H) -> H:
        return replace(each, evidence=ELSEWHERE) if each.evidence and each.tool not in own else each

    attempts = tuple(shown(each) for each in ending.attempts)
    return replace(ending, attempts=attempts, failures=tuple(shown(f) for f in ending.failures))


def restored(ending: E, known: Hop) -> E:
    """`ending` with what was withheld from its worker, as far as an earlier hop has it."""
    if not (known.link and has_withheld(ending)):
        return ending
    attempts = _restored(ending.attempts, known.attempts)
    return replace(ending, attempts=attempts, failures=_restored(ending.failures, known.failures))


def has_withheld(ending: Ending) -> bool:
    holders: tuple[Attempt | Failure, ...] = (*ending.attempts, *ending.failures)
    return any(each.evidence == ELSEWHERE for each in holders)


def _restored(heard: tuple[H, ...], known: tuple[H, ...]) -> tuple[H, ...]:
    whole = list(heard)
    for number, earlier in enumerate(known[: len(heard)]):
        if replace(earlier, evidence=ELSEWHERE) == heard[number]:
            whole[number] = earlier
    return tuple(whole)
