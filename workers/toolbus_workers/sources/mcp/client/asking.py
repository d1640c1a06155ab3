"""One request of an older server, put to the caller of a call."""

from typing import Any

from toolbus_workers.model.attempt import RunningAttempt


async def ask_one(attempt: RunningAttempt, request: dict[str, Any]) -> dict[str, Any]:
    """The response, with its `result` or `error`. Raises UnansweredError."""
    while not (response := (await attempt.ask({"1": request})).get("1")):
        pass  # A newer client may come back without the answer, and is then asked again.
    return response
