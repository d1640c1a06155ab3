"""A caller's own secrets, as a Python function reads them."""

from collections.abc import Collection

from toolbus.model.credentials import NAME, NAME_RULE
from toolbus.model.errors import TransientError
from toolbus.model.sealed import Sealed
from toolbus.telemetry.masking import Secrets, current_secrets
from toolbus.text.finder import Finder
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.keyring import Keyring, LackError
from toolbus_workers.model.tool import UnavailableError


def credential_name(value: object) -> str:
    if not (isinstance(value, str) and NAME.fullmatch(value)):
        raise ValueError(f"the name of a credential, which is {NAME_RULE}")
    return value


class _SharedSecrets(Secrets):
    """What one task or thread of a function adds, the others and the worker hide too."""

    def __init__(self, known: Secrets) -> None:
        super().__init__(None, tuple)
        self._known = known

    def with_others(self, others: Collection[str | Sealed]) -> Secrets:
        self._known = self._known.with_others(others)
        return self

    @property
    def values(self) -> frozenset[str] | None:
        return self._known.values

    @property
    def finder(self) -> Finder | None:
        return self._known.finder


class OwnCredentials:
    """Those of one attempt. Make it in the attempt's task, before the function starts."""

    def __init__(self, keyring: Keyring | None, attempt: RunningAttempt) -> None:
        self._keyring, self._attempt = keyring, attempt
        self._read: dict[str, Sealed] = {}
        self._hidden = _SharedSecrets(current_secrets.get() or Secrets(None, tuple))
        current_secrets.set(self._hidden)

    async def require(self, names: Collection[str]) -> None:
        with self._attempt.not_started():
            for name in names:
                await self._fetch(name)

    async def get(self, name: str) -> str:
        """The function has started, so no failure here proves that it has changed nothing."""
        if all(need.name != name for need in self._attempt.definitions.own.needs):
            # A bridge could not tell when this one is replaced or removed.
            self._attempt.keep_from_cache("reads a credential that `credentials` does not declare")
        try:
            return (self._read.get(name) or await self._fetch(credential_name(name))).text()
        except (LackError, TransientError) as error:
            error.changed_nothing = False
            raise
        except UnavailableError as error:
            if self._attempt.policy.idempotent:
                raise
            raise TransientError(f"it {error}") from None

    async def _fetch(self, name: str) -> Sealed:
        if not self._keyring:
            raise UnavailableError(f"needs your credential {name}, which a dry run lacks")
        if self._attempt.call.is_stranger:
            raise UnavailableError(
                f"needs your credential {name}, but a bridge with --allow-anonymous keeps none"
            )
        caller = self._attempt.call.caller
        secret = self._read[name] = Sealed.of_text(await self._keyring.secret(name, caller))
        self._hidden.with_others([secret])  # The function may ask from a thread of its own making.
        return secret
