"""Have a running worker follow its `mcpServers` files, and the policy in its config."""

import logging

from toolbus.config.config_file import Config
from toolbus.config.file_watch import FileWatch
from toolbus.model.errors import SetupError
from toolbus_workers.entry_sources import Problem
from toolbus_workers.runtime.worker import Worker
from toolbus_workers.targets import Targets

log = logging.getLogger(__name__)

_POLICY = ("tools", "limits")
_READ_AT_START = ("bus", "nats", "encryption", "builtin")


class Reloader:
    def __init__(self, worker: Worker, targets: Targets, config: Config, read_at: float) -> None:
        """`read_at` is a time before any of the files was read."""
        self._worker, self._targets = worker, targets
        self._config = self._started_with = config
        self._problems: list[Problem] = []
        self._watch = FileWatch(self._find_files)
        self._watch.add([config.path], read_at)
        for file in targets.files:
            self._watch.add(file.files, read_at)
        self.ask = self._watch.ask

    async def run(self) -> None:
        while True:
            changed = await self._watch.changes()
            try:
                # The policy goes first, since it may be meant for a server that was just added.
                if self._config.path in changed:
                    self._reload_config()
                for file in self._targets.files:
                    if changed & file.files:
                        file.reload()
                self._worker.change_sources([*self._targets.sources, *self._problems])
            except Exception:  # Later reloads must go on.
                log.exception("Could not reload.")

    def _find_files(self) -> None:
        for file in self._targets.files:
            file.find_files()
            self._watch.add(file.files)

    def _reload_config(self) -> None:
        before, path = self._config, self._config.path
        try:
            config = before.read_again()
            is_news = any(config.sections.get(e) != before.sections.get(e) for e in _POLICY)
            if is_news:
                self._worker.change_policies(config.policies())
        except SetupError as error:
            self._problems = [Problem(f"{error} The tools keep the policy that they had.")]
            return
        self._config, self._problems = config, []
        for name in _READ_AT_START:
            if config.sections.get(name) != self._started_with.sections.get(name):
                log.warning("%s: the change to [%s] needs a restart.", path, name)
        if is_news or self._watch.was_asked:
            log.info("Reloaded the tools' policy from %s.", path)
