"""What became of an operator's action, for the audit log."""

from dataclasses import dataclass

from toolbus.model.audit import DONE, REFUSED


@dataclass
class ActionResult:
    """Whoever carries the action out adds what only they can know."""

    outcome: str = DONE
    message: str = ""
    """Why it was not done, or how it fell short although it was."""
    tool: str = ""
    """The tool of a call or a dead letter that the action named by its id."""

    def refuse(self, reason: str) -> None:
        self.outcome, self.message = REFUSED, reason
