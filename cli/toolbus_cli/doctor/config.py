"""Reads each section of toolbus.toml as the process that it is meant for would."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from toolbus.broker.cipher import Cipher
from toolbus.broker.login import Login
from toolbus.config.config_file import Config
from toolbus.config.groups import read_groups
from toolbus.config.policies import Policies
from toolbus.config.values import DEFAULT_FILE, MissingVariableError
from toolbus.model.errors import SetupError
from toolbus.stores import audit
from toolbus_bridge.access.issuer import Issuer
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.http.tls import Tls
from toolbus_cli.doctor.report import Area
from toolbus_workers import builtin

Readers = dict[str, Callable[[Config], object]]
_UNSET_FIX = "Set it, or give it a ${NAME:-default}."


def _read_access(config: Config) -> None:
    rules = Rules(config)  # First, so that a mistake in [tls] does not hide one here.
    Tls(config).check(rules)


_SHARED: Readers = {
    "bus": Config.bus,
    "nats": lambda config: Login.of(config).options(),
    "encryption": Cipher.of,
    "audit": lambda config: config.section("audit", audit.KEYS),
}
_OF_BRIDGES: Readers = {
    "bridge": Config.bridge,
    "jwt": Issuer.read,
    "tls": Tls,
    "access": _read_access,
}
_OF_WORKERS: Readers = {
    "policy": lambda config: config.policies().check({}),
    "workers": read_groups,
    "builtin": lambda config: config.sections.get("builtin") and builtin.toolsets(config),
}


def check(area: Area, path: Path | None, is_worker: bool) -> Config:
    """Returns the file, or an empty one if it cannot be read."""
    config, fix = Config(), fix_for(path or DEFAULT_FILE)
    with area.trying("file", fix):
        config = Config.load(path)
    foreign = _OF_BRIDGES if is_worker else _OF_WORKERS
    elsewhere = f"Run the doctor where a {'bridge' if is_worker else 'worker'} runs."
    with area.heeding("file", fix):
        for name, read in (_SHARED | _OF_BRIDGES | _OF_WORKERS).items():
            with area.trying(name, fix):
                try:
                    read(config)
                except MissingVariableError as error:
                    if name in foreign:
                        area.add(name, "unchecked", str(error), elsewhere)
                    else:
                        area.add(name, "problem", str(error), _UNSET_FIX)
    return config


def usable_policies(config: Config) -> Policies:
    with contextlib.suppress(SetupError):  # `check` has said why.
        (written := config.policies()).check({})
        return written
    return Policies()


def conclude(area: Area, config: Config) -> None:
    """Call this last, since some mistakes in the file show only against the tools."""
    if all(each.check == "tools" and each.status == "unchecked" for each in area.findings):
        said = f"{config.path} is sound." if config.sections else "There are no settings."
        area.add("file", "ok", said)


def fix_for(path: Path) -> str:
    return f"Correct {path}; see docs/reference/configuration.md."
