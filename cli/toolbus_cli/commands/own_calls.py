"""`toolbus calls` for a caller who is no operator: its own calls that are under way."""

from typing import Any

from toolbus.model.envelopes import tail_in
from toolbus.model.errors import SetupError
from toolbus_cli import output
from toolbus_cli.remote import Remote

_BECAME = {
    "cancelled": "It was cancelled.",
    "failed": "It was told to stop. It may have taken effect, or still do so if its tool goes on.",
    "succeeded": "It had just succeeded.",
}


def is_all_there_is(remote: Remote) -> bool:
    """Whether the caller may see no other calls. Only an operator is told the details of health."""
    return "workers" not in remote.ask("GET", "/healthz")


def list_calls(remote: Remote) -> None:
    listing = remote.ask("GET", "/own/calls")
    live = [each | {"so far": output.duration(each["seconds"])} for each in listing["live"]]
    text = output.record_table(live, "tool", "state", "so far", "id")
    remote.show(listing, text or "You have no calls under way. Only an operator sees the others.")


def cancel(remote: Remote, call_id: str) -> tuple[Any, str]:
    """The call as it then stands, and what became of it in words."""
    tail = tail_in(call_id) or call_id
    found = [e["id"] for e in remote.ask("GET", "/own/calls")["live"] if e["id"].endswith(tail)]
    if len(found) != 1 or (found[0] != call_id and not tail_in(call_id)):
        raise SetupError("You have no such call under way. `toolbus calls` lists yours.")
    call = remote.ask("POST", f"/own/calls/{found[0]}/cancel")
    is_other_failure = call["state"] == "failed" and call["kind"] != "outcome_unknown"
    said = "It had just failed." if is_other_failure else _BECAME.get(call["state"])
    return call, said or "It has been told to stop."
