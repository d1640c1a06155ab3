"""A Python function as a resource, or as a template for many."""

import base64
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from toolbus_workers.model.tool import InvalidArgumentsError
from toolbus_workers.sources.python.completions import Completers, Completions
from toolbus_workers.sources.python.results import Media, encode
from toolbus_workers.sources.python.returns import Returns
from toolbus_workers.sources.python.signature import Signature

if TYPE_CHECKING:
    from mcp.shared.uri_template import UriTemplate

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S+")
_TEXT, _BINARY, _JSON = "text/plain", "application/octet-stream", "application/json"


class Resource:
    """Raises TypeError, NameError or ValueError for a function that cannot serve this URI."""

    def __init__(
        self,
        function: Callable[..., Any],
        origin: str,
        name: str,
        uri: str,
        mime_type: str | None,
        complete: Completers,
    ) -> None:
        if not _URI.fullmatch(uri):
            raise ValueError(f'{uri!r} is not a URI such as "docs://readme"')
        if mime_type is not None and not (isinstance(mime_type, str) and "/" in mime_type):
            raise ValueError(f'{mime_type!r} is not a MIME type such as "text/markdown"')
        self.origin = origin
        self.uri = uri
        self.signature = signature = Signature(function)
        self.template = _parse(uri) if "{" in uri or "}" in uri else None
        _check_variables(self.template, signature)
        self.completions = Completions(signature, complete)
        self._mime_type = mime_type
        self._returns = Returns(signature.returns)
        listing = {
            "uriTemplate" if self.template else "uri": uri,
            "name": name,
            "description": signature.description,
            "mimeType": mime_type,
        }
        self.listing = {key: value for key, value in listing.items() if value}

    def match(self, uri: str) -> dict[str, Any] | None:
        """The function's arguments, if `uri` has this form. Raises InvalidArgumentsError."""
        if not self.template:
            return self.signature.convert({}) if uri == self.uri else None
        if (variables := self.template.match(uri)) is None:
            return None
        for name, value in variables.items():
            if any(map(_leaves_its_folder, value if isinstance(value, list) else [value])):
                raise InvalidArgumentsError(f"{name} is a path that leads outside")
        return self.signature.convert(variables)

    def result(self, uri: str, returned: object) -> dict[str, Any]:
        value = self._returns.checked(returned)
        if isinstance(value, Media):
            kind, body = value.mime_type, {"blob": base64.b64encode(value.data).decode()}
        elif isinstance(value, bytes | bytearray | memoryview):
            kind, body = _BINARY, {"blob": base64.b64encode(value).decode()}
        elif isinstance(value, str):
            kind, body = _TEXT, {"text": value}
        else:
            kind, body = _JSON, {"text": encode(self._returns.written(value)).decode()}
        return {"contents": [{"uri": uri, "mimeType": self._mime_type or kind, **body}]}


def _parse(uri: str) -> "UriTemplate":
    # The SDK takes 70 MB, which only a worker with templates should pay.
    from mcp.shared.uri_template import UriTemplate

    template = UriTemplate.parse(uri)
    if not template.variables:
        raise ValueError(f"{uri!r} has a stray brace")
    return template


def _leaves_its_folder(value: str) -> bool:
    """Variables often become file names, and `%2F` hides a slash from the template."""
    from mcp.shared.path_security import contains_path_traversal, is_absolute_path

    return "\0" in value or contains_path_traversal(value) or is_absolute_path(value)


def _check_variables(template: "UriTemplate | None", signature: Signature) -> None:
    variables = {each.name: each for each in template.variables} if template else {}
    optional = template.query_variable_names if template else frozenset()
    for name, variable in variables.items():
        if name not in signature.parameters:
            raise TypeError(f"its URI has {{{name}}}, but it takes no {name}")
        if name in optional and name in signature.required:
            raise TypeError(f"{name} needs a default, because a URI may leave its query out")
        if not variable.explode and not signature.takes_text(name):
            raise TypeError(f"{name} comes from the URI as text, which its type cannot take")
    for name in signature.required:
        if name not in variables:
            raise TypeError(f"it takes {name}, but its URI has no {{{name}}}")
