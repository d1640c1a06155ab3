"""Tell an access token from the other JWTs that an issuer signs with the same keys.

RFC 9068 gives access tokens a type, but most issuers do not send it, so their claims must tell.
"""

from enum import Enum, auto
from typing import Any


class TokenKind(Enum):
    ACCESS = auto()
    ID = auto()
    OTHER = auto()


_BY_TYPE = {"at+jwt": TokenKind.ACCESS, "id_token+jwt": TokenKind.ID}
# What Cognito says in `token_use`, and Keycloak in a claim `typ`.
_BY_USE = {
    **dict.fromkeys(("access", "bearer"), TokenKind.ACCESS),
    "id": TokenKind.ID,
    **dict.fromkeys(("refresh", "offline", "logout"), TokenKind.OTHER),
}
_HASHES = {"at_hash", "c_hash", "s_hash"}
_OF_A_GRANT = {"scope", "scp", "client_id", "cid", "appid", "azpacr"}
# `uti` is in all of Entra's tokens, and those for access also name their client.
_OF_A_SIGN_IN = {"auth_time", "sid", "uti", "nickname", "preferred_username", "email_verified"}


def kind_of(header: dict[str, Any], claims: dict[str, Any], signs_users_in: bool) -> TokenKind:
    """A token with no sign of either kind is for access, as are those of CI jobs and pods."""
    media_type = str(header.get("typ")).lower().removeprefix("application/")
    if media_type.endswith("+jwt"):
        return _BY_TYPE.get(media_type, TokenKind.OTHER)
    if declared := _BY_USE.get(str(claims.get("token_use", claims.get("typ"))).lower()):
        return declared
    if claims.keys() & _HASHES:
        return TokenKind.ID
    # This comes before the nonce, which Azure AD B2C copies into access tokens.
    if claims.keys() & _OF_A_GRANT:
        return TokenKind.ACCESS
    is_id = "nonce" in claims or _is_for_a_client(claims, signs_users_in)
    return TokenKind.ID if is_id else TokenKind.ACCESS


def _is_for_a_client(claims: dict[str, Any], signs_users_in: bool) -> bool:
    """An ID token's audience is the client that asked for it. A URI mostly names a resource."""
    audience = claims["aud"] if isinstance(claims.get("aud"), list) else [claims.get("aud")]
    if "azp" in claims:
        return claims["azp"] in audience
    may_be_a_sign_in = signs_users_in or bool(claims.keys() & _OF_A_SIGN_IN)
    return may_be_a_sign_in and not any(":" in str(each) for each in audience)
