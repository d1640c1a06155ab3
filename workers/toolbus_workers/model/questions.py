"""What a running tool may ask its caller: for a form, a model's sample, or its roots."""

from typing import Any

from toolbus.model.errors import ToolError

Requests = dict[str, dict[str, Any]]
"""Each has a `method` and `params`."""
Responses = dict[str, dict[str, Any]]
"""Each has a `result` or an `error`."""


class UnansweredError(ToolError):
    """The caller could not be asked, or did not answer."""


def can_ask(capabilities: dict[str, Any], request: dict[str, Any]) -> bool:
    """Whether a client has declared that it takes this kind of request."""
    params = request.get("params") or {}
    match request["method"], capabilities:
        case "elicitation/create", {"elicitation": modes}:
            return params.get("mode", "form") in (modes or ["form"])
        case "sampling/createMessage", {"sampling": features}:
            return "tools" not in params or "tools" in features
        case "roots/list", {"roots": _}:
            return True
    return False


def results_of(responses: Responses) -> dict[str, Any]:
    for response in responses.values():
        if "result" not in response:
            said = str(response.get("error"))[:500]
            raise UnansweredError(f"The client did not answer the question: {said}")
    return {key: response["result"] for key, response in responses.items()}
