"""The subjects and streams of a namespace."""

import re
from dataclasses import dataclass

from toolbus.model.errors import SetupError


@dataclass(frozen=True)
class Subjects:
    namespace: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,48}", self.namespace):
            raise SetupError(
                f"The namespace {self.namespace!r} must be 1 to 48 letters, digits, '_' or '-'."
            )

    def store(self, name: str) -> str:
        """The name of a stream or bucket."""
        return f"{self.namespace}_{name}"

    def restore_mark(self) -> str:
        """The name of a stream that exists from the start of a restore to its end."""
        return self.store("restoring")

    def queue_store(self, lane: str) -> str:
        return self.store(f"calls~{lane}")

    def shared_queue_store(self, lane: str) -> str:
        """For several lanes, the first of which is `lane`.

        It has another prefix, since an older bridge cuts each `queue_store` down to its own lane.
        """
        return self.store(f"calls+{lane}")

    def calls(self, queue: str, lane: str) -> str:
        within = f"call.{lane}" if lane.startswith("_") else f"group.{lane}.call"
        return f"{self.namespace}.{within}.{queue}"

    def parked(self, queue: str, lane: str, caller: str, bridge: str) -> str:
        return self.calls(f"{queue}.{caller}.{bridge}", lane)

    def queue_in(self, subject: str) -> tuple[str, str]:
        """The lane and the queue that `calls` or `parked` has made a subject of."""
        return subject.split(".")[2], ".".join(self._from_queue_on(subject)[:3])

    def parked_by(self, subject: str) -> str:
        """The bridge, or nothing if this is the queue's own subject."""
        return "".join(self._from_queue_on(subject)[4:])

    def _from_queue_on(self, subject: str) -> list[str]:
        return subject.removeprefix(self.calls("", subject.split(".")[2])).split(".")

    def audit(self) -> str:
        return f"{self.namespace}.audit"

    def openings(self, group: str) -> str:
        return f"{self.namespace}.open.{group}"

    def replies(self, bridge: str, tool_path: str) -> str:
        return f"{self.namespace}.reply.{bridge}.{tool_path}"

    def signals(self, scope: str) -> str:
        return f"{self.namespace}.signal.{scope}"
