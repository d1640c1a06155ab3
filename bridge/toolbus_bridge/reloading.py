"""Follow changes to a bridge's file, its hooks and its certificate, without a restart."""

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from toolbus.broker.cipher import Cipher
from toolbus.broker.login import Login
from toolbus.concurrency.background import Background
from toolbus.config.config_file import Config
from toolbus.config.file_watch import FileWatch
from toolbus.config.values import MissingVariableError
from toolbus.model.errors import BrokerError, SetupError, refused_values_hidden
from toolbus.stores import audit
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.hooks.in_force import HooksInForce
from toolbus_bridge.hooks.loading import paths_in
from toolbus_bridge.http.tls import Tls
from toolbus_bridge.observers.audit.auditor import Auditor

log = logging.getLogger(__name__)

_READ_AT_START: dict[str, Callable[[Config], object]] = {
    "bridge": Config.bridge,
    "tls": Tls,
    "bus": Config.bus,
    "nats": Login.of,
    "encryption": Cipher.of,
    "audit": lambda config: config.section("audit", audit.KEYS),
}


def _check_for_restart(config: Config, read: Callable[[Config], object]) -> bool:
    """Whether a restart would get past `read`. If not, the log says why."""
    try:
        with contextlib.suppress(MissingVariableError):  # The next process may well have it.
            read(config)
    except Exception as error:  # The new rules hold already, and later reloads must go on.
        log.error("A restart would fail. %s", error)
        return False
    return True


def _fixed(config: Config, section: str) -> dict[str, object]:
    """What a section holds that only a start reads."""
    table = config.sections.get(section, {})
    return {key: value for key, value in table.items() if (section, key) != ("bridge", "hooks")}


@dataclass(eq=False, repr=False)
class Reloader:
    _config: Config
    _tls: Tls
    _rules: Rules
    _hooks: HooksInForce
    _obey: Callable[[Rules, Config], None]
    _auditor: Auditor
    _background: Background

    def __post_init__(self) -> None:
        self._started_with = self._config
        self._watch = FileWatch()
        # The config may have changed since it was read, so it is read once more.
        self._watch.add([self._config.path])
        self._watch.add(self._tls.files, read_at=time.time())
        self._watch.add(self._hooks.files, self._hooks.read_at)
        self.ask = self._watch.ask
        self._rejected = {"rules": "", "hooks": "", "certificate": ""}

    def problem(self) -> str:
        """Why the bridge does not obey its files as they are now, if it does not."""
        return " ".join(filter(None, self._rejected.values()))

    async def run(self) -> None:
        while True:
            changed, before = await self._watch.changes(), self._config
            if self._config.path in changed:
                self._reload_rules(self._watch.was_asked)
            if self._config is not before or changed & self._hooks.files:
                self._reload_hooks()
            if changed.intersection(self._tls.files):
                self._renew_certificate()

    def _reload_rules(self, is_asked: bool) -> None:
        path, self._rejected["rules"] = self._config.path, ""
        try:
            config = self._config.read_again()
            if config is self._config or (config == self._config and not is_asked):
                return
            rules = self._checked(config)
        except SetupError as error:
            log.error("Keeping the old callers and roles. %s", error)
            self._rejected["rules"] = f"Keeping the old callers and roles. {self._objection()}"
            return
        except Exception:
            log.exception("Keeping the old callers and roles, since %s could not be read.", path)
            self._rejected["rules"] = f"Keeping the old callers and roles. {path} cannot be read."
            return
        self._config, self._rules = config, rules
        self._obey(rules, config)
        counts = {"callers": len(rules.callers), "roles": len(rules.roles)}
        self._background.spawn(self._record(counts))
        for name, read in _READ_AT_START.items():
            has_changed = _fixed(config, name) != _fixed(self._started_with, name)
            if has_changed and _check_for_restart(config, read):
                log.warning("%s: the change to [%s] needs a restart.", path, name)
        _check_for_restart(config, Config.policies)  # The rules skip keys that are not theirs.
        log.info("Reloaded callers and roles from %s.", path)

    def _objection(self) -> str:
        """Without the refused value, which may be a secret that operators are not to see."""
        with refused_values_hidden():
            try:
                self._checked(self._config.read_again())
            except SetupError as error:
                return str(error)
        return "The bridge's log says why."

    def _checked(self, config: Config) -> Rules:
        rules = Rules(config)
        if rules.is_open and not self._rules.is_open:
            advice = "If that is meant, restart the bridge."
            raise SetupError(f"{config.path} has no callers, and would let anyone in. {advice}")
        self._tls.check(rules)
        return rules

    def _reload_hooks(self) -> None:
        hooks, before, self._rejected["hooks"] = self._hooks, self._hooks.current, ""
        if not (before.hooks or "hooks" in self._config.sections.get("bridge", ())):
            return
        try:
            hooks.load(paths_in(self._config))
        except (SetupError, OSError) as error:
            with refused_values_hidden():
                self._rejected["hooks"] = f"Keeping the old hooks. {error}"
            log.error("%s", self._rejected["hooks"])
        else:
            log.info("Reloaded the hooks, of which there are %d.", len(hooks.current.hooks))
            if hooks.current.digest != before.digest:
                self._background.spawn(self._record({"hooks": len(hooks.current.hooks)}))
        self._watch.add(hooks.files, hooks.read_at)

    async def _record(self, details: dict[str, int]) -> None:
        try:
            await self._auditor.act("the configuration", "reload", details)
        except BrokerError as error:
            log.warning("The reload is not in the audit log: %s", error)

    def _renew_certificate(self) -> None:
        try:
            self._tls.renew()
        except SetupError as error:
            log.error("Keeping the old certificate. %s", error)
            self._rejected["certificate"] = f"Keeping the old certificate. {error}"
        else:
            self._rejected["certificate"] = ""
            log.info("Reloaded the certificate from %s.", self._tls.files[0])
