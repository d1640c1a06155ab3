"""A Python function as a prompt."""

from collections.abc import Callable
from typing import Any

from toolbus_workers.model.tool import UnusableResultError
from toolbus_workers.sources.python.completions import Completers, Completions
from toolbus_workers.sources.python.results import block, is_content
from toolbus_workers.sources.python.returns import Returns
from toolbus_workers.sources.python.signature import Signature


class Prompt:
    """Raises TypeError or NameError for a function that cannot be a prompt."""

    def __init__(
        self, function: Callable[..., Any], origin: str, name: str, complete: Completers
    ) -> None:
        self.origin = origin
        self.name = name
        self.signature = signature = Signature(function)
        self.completions = Completions(signature, complete)
        self._required = signature.required
        self._returns = Returns(signature.returns)
        self._about = _description(signature.description)
        arguments = [self._argument(each) for each in signature.parameters]
        self.listing = {"name": name, **self._about, "arguments": arguments}

    def _argument(self, name: str) -> dict[str, Any]:
        if not self.signature.takes_text(name):
            raise TypeError(f"{name} comes from the client as text, which its type cannot take")
        about = _description(self.signature.input_schema["properties"][name].get("description"))
        return {"name": name, **about, "required": name in self._required}

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The function's arguments. Raises InvalidArgumentsError."""
        # A client's form sends the fields that were left blank, too.
        filled = {k: v for k, v in arguments.items() if v != "" or k in self._required}
        return self.signature.convert(filled)

    def result(self, value: object) -> dict[str, Any]:
        value = self._returns.checked(value)
        items = value if isinstance(value, list | tuple) else [value]
        return {**self._about, "messages": [_message(item) for item in items]}


def _description(text: str | None) -> dict[str, str]:
    return {"description": text} if text else {}


def _message(item: object) -> dict[str, Any]:
    role: object = "user"
    match item:
        # The second is a message of the SDK or of FastMCP.
        case {"role": role, "content": content} | object(role=role, content=content):
            is_block = isinstance(content, dict) and isinstance(content.get("type"), str)
        case content:
            is_block = False
    if role in ("user", "assistant"):
        if is_block:
            return {"role": role, "content": content}
        if isinstance(content, str) or is_content(type(content)):
            return {"role": role, "content": block(content)}
    raise UnusableResultError(
        'a message of its prompt is not text, media or {"role": "user" or "assistant", '
        '"content": ...}'
    )
