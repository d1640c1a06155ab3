"""What the inner calls of one link have done, over all its attempts on this worker."""

from enum import Enum

from toolbus.broker.signals import StepEnding
from toolbus.model.errors import Kind

Step = tuple[str, str | int]
"""A tool, and the name that `step=` gave or else how often the attempt has called that tool."""


class Effect(Enum):
    RAN = "ran"
    MAY_HAVE_RUN = "may have run"


class Effects(dict[Step, Effect]):
    """Steps that only read, or that changed nothing, are not in it."""

    has_caught_up = False
    """The last step's failure speaks for its earlier tries too, so no earlier run got past it."""

    def named(self, effect: Effect) -> list[str]:
        return [_label(*step) for step, its in self.items() if its is effect]

    def note(self, step: Step, ending: StepEnding, before: Effect | None) -> None:
        """`before` is what stands if this try of the step was turned away."""
        failure = ending.failure
        self.has_caught_up = bool(failure) and ending.is_on_record
        if not failure or (failure.is_half_done and failure.kind is not Kind.OUTCOME_UNKNOWN):
            self[step] = Effect.RAN
        elif not failure.safe:
            self[step] = before or Effect.MAY_HAVE_RUN
        else:
            self.reset(step, None if ending.is_on_record and before is not Effect.RAN else before)

    def reset(self, step: Step, effect: Effect | None) -> None:
        if effect:
            self[step] = effect
        else:
            self.pop(step, None)


def _label(tool: str, step: str | int) -> str:
    if step in (1, tool):
        return tool
    return f"{tool} #{step}" if isinstance(step, int) else f"{tool} ({step[:40]})"
