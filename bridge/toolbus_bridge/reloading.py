"""Follow changes to a bridge's file and to its certificate, without a restart."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from toolbus.broker.cipher import Cipher
from toolbus.broker.login import Login
from toolbus.concurrency.background import Background
from toolbus.config.config_file import Config
from toolbus.config.policies import GUARD_KEYS
from toolbus.config.values import MissingVariableError
from toolbus.model.errors import BrokerError, SetupError
from toolbus.stores import audit
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.http.tls import Tls
from toolbus_bridge.observers.audit.auditor import Auditor

log = logging.getLogger(__name__)

POLL_EVERY = 0.5
_READ_AT_START: dict[str, Callable[[Config], object]] = {
    "bridge": Config.bridge,
    "tls": Tls,
    "bus": Config.bus,
    "nats": Login.of,
    "encryption": Cipher.of,
    "audit": lambda config: config.section("audit", audit.KEYS),
}


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _check_for_restart(config: Config, read: Callable[[Config], object]) -> bool:
    """Whether a restart would get past `read`. If not, the log says why."""
    try:
        with contextlib.suppress(MissingVariableError):  # The next process may well have it.
            read(config)
    except Exception as error:  # The new rules hold already, and later reloads must go on.
        log.error("A restart would fail. %s", error)
        return False
    return True


def _for_workers(config: Config) -> object:
    """The policy in a file that only a starting worker publishes."""
    tools = config.sections.get("tools")
    return config.sections.get("limits"), {
        (name, key): value
        for name, table in (tools.items() if isinstance(tools, dict) else ())
        if isinstance(table, dict)
        for key, value in table.items()
        if key not in GUARD_KEYS
    }


@dataclass(eq=False, repr=False)
class Reloader:
    _config: Config
    _tls: Tls
    _rules: Rules
    _obey: Callable[[Rules], None]
    _auditor: Auditor
    _background: Background

    def __post_init__(self) -> None:
        self._started_with = self._config
        self._asked = asyncio.Event()
        self._certificate = self._stamps()[1]

    def ask(self) -> None:
        """Read everything again now, changed or not."""
        self._asked.set()

    async def run(self) -> None:
        # The file may have changed since it was read, so it is read once more. A pipe cannot be.
        before = self._stamps()
        read = (None if self._config.path.is_file() else before[0], self._certificate)
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), POLL_EVERY)
            is_asked, now = self._asked.is_set(), self._stamps()
            self._asked.clear()
            # A file that is still being written may be valid, and yet lack a restriction.
            if is_asked or now == before:
                if is_asked or now[0] != read[0]:
                    self._reload_rules(is_asked)
                if self._tls.files and (is_asked or now[1] != read[1]):
                    self._renew_certificate()
                read = now
            before = now

    def _stamps(self) -> tuple[object, object]:
        return _stamp(self._config.path), [_stamp(path) for path in self._tls.files]

    def _reload_rules(self, is_asked: bool) -> None:
        path = self._config.path
        try:
            if not path.is_file():
                raise SetupError(f"There is no file {path}.")
            config = Config.load(path)
            if config == self._config and not is_asked:
                return
            rules = self._checked(config)
        except SetupError as error:
            log.error("Keeping the old callers and roles. %s", error)
            return
        except Exception:
            log.exception("Keeping the old callers and roles, since %s could not be read.", path)
            return
        before, self._config, self._rules = self._config, config, rules
        self._obey(rules)
        self._background.spawn(self._record(rules))
        for name, read in _READ_AT_START.items():
            has_changed = config.sections.get(name) != self._started_with.sections.get(name)
            if has_changed and _check_for_restart(config, read):
                log.warning("%s: the change to [%s] needs a restart.", path, name)
        # The rules skip keys that are not theirs.
        is_sound = _check_for_restart(config, Config.policies)
        if is_sound and _for_workers(config) != _for_workers(before):
            log.warning("%s: the change to tools' policy needs a restart of their workers.", path)
        log.info("Reloaded callers and roles from %s.", path)

    def _checked(self, config: Config) -> Rules:
        rules = Rules(config)
        if rules.is_open and not self._rules.is_open:
            advice = "If that is meant, restart the bridge."
            raise SetupError(f"{config.path} has no callers, and would let anyone in. {advice}")
        self._tls.check(rules)
        return rules

    async def _record(self, rules: Rules) -> None:
        details = {"callers": len(rules.callers), "roles": len(rules.roles)}
        try:
            await self._auditor.act("the configuration", "reload", details)
        except BrokerError as error:
            log.warning("The reload is not in the audit log: %s", error)

    def _renew_certificate(self) -> None:
        try:
            self._tls.renew()
        except SetupError as error:
            log.error("Keeping the old certificate. %s", error)
        else:
            log.info("Reloaded the certificate from %s.", self._tls.files[0])
