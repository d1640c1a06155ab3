"""How a client learns where to get a token: RFC 9728, as MCP's authorization asks for it."""

from typing import Any
from urllib.parse import quote, urlsplit

from toolbus_bridge.access.issuer import Issuer, is_url
from toolbus_bridge.access.tokens import MissingScopeError, UnknownCallerError

METADATA = "/.well-known/oauth-protected-resource"


def resource(issuer: Issuer, scheme: str, host: str) -> str:
    """The URL by which clients know the bridge."""
    audience = issuer.audience[0]
    if issuer.resource or (is_url(audience) and "?" not in audience):
        return issuer.resource or audience
    return f"{scheme}://{quote(host, safe=':[]')}/mcp"


def metadata(issuer: Issuer, url: str) -> dict[str, Any]:
    return {
        "resource": url,
        "resource_name": "toolbus",
        "authorization_servers": [issuer.issuer],
        "bearer_methods_supported": ["header"],
        **({"scopes_supported": issuer.scopes} if issuer.scopes else {}),
    }


def challenge(
    issuer: Issuer | None, scheme: str, host: str, fault: UnknownCallerError | None
) -> bytes:
    """A WWW-Authenticate header. `fault` is what is wrong with the token, if there was one."""
    fields = {"realm": "toolbus"}
    if fault:
        code = "insufficient_scope" if isinstance(fault, MissingScopeError) else "invalid_token"
        fields |= {"error": code, "error_description": str(fault)}
    if issuer:
        parts = urlsplit(resource(issuer, scheme, host))
        fields["resource_metadata"] = parts._replace(
            path=METADATA + parts.path.rstrip("/")
        ).geturl()
        if issuer.scopes:
            fields["scope"] = " ".join(issuer.scopes)
    return ("Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items())).encode()
