"""A call, as a hook sees it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec

from toolbus_bridge.hooks.document import Document


@dataclasses.dataclass(frozen=True, eq=False)
class ToolCall:
    caller: str
    roles: tuple[str, ...]
    claims: Mapping[str, Any] = dataclasses.field(repr=False)
    """Those of the caller's token that `claims` in `[jwt]` names."""
    tool: str
    outer: str | None
    """The tool that has made this call with `ctx.call`, and so gets its result."""
    _arguments: Document = dataclasses.field(repr=False)

    @property
    def arguments(self) -> dict[str, Any]:
        """They fit the tool's schema. This is the hook's own copy."""
        return self._arguments.fields

    def replace(self, *, arguments: Mapping[str, Any]) -> "ToolCall":
        """The same call with other arguments, to give to `proceed`."""
        return dataclasses.replace(self, _arguments=Document(msgspec.json.encode({**arguments})))


def arguments_of(call: ToolCall) -> Document:
    return call._arguments
