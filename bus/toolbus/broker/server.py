"""What is known of the server that we are connected to, and of the one that runs our JetStream."""

import re
from dataclasses import dataclass
from typing import Any

OLDEST = (2, 9, 10)


@dataclass(frozen=True)
class Hub:
    """A JetStream domain beyond a leaf node."""

    status: dict[str, Any]
    """What one of its servers says of itself. Empty if the leaf does not pass the question on."""
    has_api_level: bool
    """JetStream tells one from 2.11."""


@dataclass(frozen=True, slots=True)
class Server:
    greeting: dict[str, Any]
    domain: str
    """The one that `[nats]` names."""
    hub: Hub

    @property
    def own_domain(self) -> str:
        return str(self.greeting.get("domain", ""))

    @property
    def runs_jetstream(self) -> bool:
        return bool(self.greeting.get("jetstream"))

    @property
    def is_remote(self) -> bool:
        """Whether a leaf node's link lies between us and JetStream."""
        return bool(self.domain) and not (self.runs_jetstream and self.own_domain == self.domain)

    @property
    def is_described(self) -> bool:
        """If not, `version` is a guess, and JetStream is neither clustered nor alone."""
        return bool(self._of_jetstream)

    @property
    def has_jetstream(self) -> bool:
        # In a cluster, JetStream may run on other servers than ours.
        return self.is_remote or self.is_clustered or self.runs_jetstream

    @property
    def is_leaf(self) -> bool:
        """A lone leaf node with a server_name says that it is a cluster. Others do not show."""
        return bool(self.greeting.get("cluster") == self.greeting["server_name"])

    @property
    def is_clustered(self) -> bool:
        return "cluster" in self._of_jetstream

    @property
    def is_alone(self) -> bool:
        return self.is_described and not self.is_clustered

    @property
    def version(self) -> tuple[int, int, int]:
        said = self._of_jetstream.get("ver" if self.is_remote else "version", "")
        if found := re.match(r"(\d+)\.(\d+)\.(\d+)", said):
            return int(found[1]), int(found[2]), int(found[3])
        return (2, 11, 2) if self.hub.has_api_level else OLDEST

    @property
    def name(self) -> str:
        if self.is_described:
            return "nats-server {}.{}.{}".format(*self.version)
        era = "2.11 or later" if self.hub.has_api_level else "before 2.11"
        return f"the nats-server of the domain {self.domain!r} ({era})"

    @property
    def _of_jetstream(self) -> dict[str, Any]:
        return self.hub.status if self.is_remote else self.greeting
