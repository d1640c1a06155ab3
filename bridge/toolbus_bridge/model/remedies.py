"""What a caller who lacks a credential can do about it."""

from toolbus.model.credentials import Lack, Way
from toolbus.model.outcomes import Outcome

NO_ADDRESS = (
    "this bridge does not know at which address a browser reaches it, so an operator has to set "
    "public_url in [bridge]"
)
_THEN = "then send the same call again"


def lack_of(outcome: Outcome) -> Lack | None:
    """Set if the call has changed nothing, and would run with a credential that works."""
    failure = None if outcome.answer or not outcome.failures else outcome.failure
    return failure.lack if failure and failure.safe else None


def advice(lack: Lack, link: str | None = None) -> str:
    """`link` is None for a text that is kept, and empty on a bridge that has no address."""
    name = lack.need.name
    match lack.need.way:
        case Way.SECRET:
            verb = "replace it" if lack.was_refused else "add yours"
            return f"{verb}: `toolbus credentials set {name}`, {_THEN}"
        case Way.OAUTH if link:
            return f"have the user open this link, which works for nobody else: {link} and {_THEN}"
        case Way.OAUTH if link == "":
            local = f"or sign in on the host of one on HTTP: `toolbus credentials login {name}`"
            return f"{NO_ADDRESS}, {local}, {_THEN}"
        case Way.OAUTH:
            return f"sign in: `toolbus credentials login {name}`, {_THEN}"
    if lack.was_refused:
        return f"ask an administrator of that provider for access to {name}"
    return f"sign in to the bus through that provider, {_THEN}"
