"""Tell callers apart by their credentials."""

import hashlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from toolbus.model.recent import Recent
from toolbus_bridge.access.key_set import Keys, KeySet
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.access.tokens import NOT_VALID, UnknownCallerError, verify
from toolbus_bridge.model.caller import OPERATOR, Caller

log = logging.getLogger(__name__)

_MAX_REMEMBERED = 10_000


@dataclass(frozen=True)
class Certificate:
    """What a client presented, once the TLS handshake has verified it."""

    names: frozenset[str]
    expires: float


def _digest(token: str) -> bytes:
    # Looking up a digest takes no longer for a token that is nearly right.
    return hashlib.sha256(token.encode()).digest()


class Credentials:
    def __init__(self, rules_now: Callable[[], Rules]) -> None:
        self._rules_now = rules_now
        self._key_set: KeySet | None = None
        self._adopt(rules_now())

    def _adopt(self, rules: Rules) -> None:
        def owners(key: str) -> dict[str, str]:
            return {one: name for name, each in rules.callers.items() for one in each.get(key, ())}

        self._rules = rules
        self._tokens = {_digest(token): name for token, name in owners("tokens").items()}
        self._subjects, self._certificates = owners("subjects"), owners("certificates")
        self._verified: Recent[bytes, tuple[Caller, Keys]] = Recent(_MAX_REMEMBERED)
        self._warns_of_operator = OPERATOR not in rules.claimable
        if not (self._key_set and self._key_set.issuer == rules.issuer):
            self._key_set = KeySet(rules.issuer) if rules.issuer else None

    async def identify(self, authorization: str | None, certificate: Certificate | None) -> Caller:
        """Raises UnknownCallerError, or NoKeysError if a JWT cannot be judged now."""
        while True:
            if (rules := self._rules_now()) is not self._rules:
                self._adopt(rules)
            if rules.is_open:
                return rules.anonymous
            if authorization is None:
                return self._by_certificate(certificate)
            scheme, _, token = authorization.partition(" ")
            if scheme.lower() != "bearer":
                raise UnknownCallerError("The Authorization header must hold a bearer token.")
            digest = _digest(token := token.strip())
            if name := self._tokens.get(digest):
                return rules.caller(name)
            caller = await self._by_jwt(token, digest)
            if rules is self._rules_now():  # A reload may have come while keys were fetched.
                return caller

    async def _by_jwt(self, token: str, digest: bytes) -> Caller:
        rules, key_set, subjects = self._rules, self._key_set, self._subjects
        remembered = self._verified
        if key_set is None:
            raise UnknownCallerError(NOT_VALID)
        if known := remembered.get(digest):
            if known[1] is await key_set.get() and time.time() < known[0].expires:
                return known[0]
            remembered.pop(digest, None)
        verified = await verify(token, key_set, rules.claimable)
        if self._warns_of_operator and OPERATOR in verified.roles:
            self._warns_of_operator = False
            log.warning(
                "A token claims the role operator, which gives it nothing. If its issuer is to "
                "name operators, add [roles.operator] to the file."
            )
        name = subjects.get(verified.subject, f"jwt:{verified.subject}")
        caller = rules.caller(name, verified.roles, verified.expires)
        remembered.put(digest, (caller, verified.keys))
        return caller

    def _by_certificate(self, certificate: Certificate | None) -> Caller:
        if certificate is None:
            raise UnknownCallerError("This bridge needs a valid bearer token.")
        if time.time() > certificate.expires:  # Its connection may be older than that.
            raise UnknownCallerError("The certificate has expired, so a token is needed.")
        names = {self._certificates[each] for each in certificate.names & self._certificates.keys()}
        if len(names) != 1:
            whose = "several callers" if names else "no caller"
            raise UnknownCallerError(f"The certificate names {whose}, so a token is needed.")
        return self._rules.caller(names.pop(), expires=certificate.expires)
