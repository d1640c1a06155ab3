"""Access tokens by the client credentials grant. The SDK fetches, caches and renews them."""

import httpx2
from mcp.client.oauth import ClientCredentialsAuth, OAuthError

from toolbus_workers.config.entry import OAuth
from toolbus_workers.sources.mcp.client.peer import UpstreamLostError


def authenticator(server_url: str, oauth: OAuth) -> httpx2.Auth:
    try:
        return ClientCredentialsAuth(
            server_url,
            issuer=oauth.issuer,
            client_id=oauth.client_id,
            client_secret=oauth.client_secret,
            scopes=oauth.scopes.split() if isinstance(oauth.scopes, str) else oauth.scopes,
            resource=oauth.resource,
            allow_insecure_http=oauth.allow_insecure_http,
        )
    except (OAuthError, ValueError):
        # The SDK's message can quote the URL.
        raise UpstreamLostError("its url or oauth settings are not valid for OAuth") from None


def explain(error: OAuthError) -> str:
    if error.reason == "insecure_server_url":
        return "OAuth needs HTTPS; on a network that you trust, set oauth.allowInsecureHttp"
    return f"OAuth failed: {str(error).rstrip('.')}"
