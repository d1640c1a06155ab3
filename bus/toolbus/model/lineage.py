"""What ties a call to the call whose tool made it, and to its own earlier runs."""

import msgspec

MAX_NESTING = 8
"""How many inner calls can lie below each other."""
MAX_STEPS = 1000
"""The inner calls of one call from a client, at all depths together."""
MAX_AT_ONCE = 32
"""Further inner calls of one attempt wait in its worker."""
STEP_PREFIX = "toolbus/step/"
"""Begins the idempotency key of each inner call, and of no other."""


class Lineage(msgspec.Struct, frozen=True, omit_defaults=True):
    """Only an inner call and a replay have one."""

    first: str = ""
    """What the keys of its steps are made from, if not from its id."""
    is_resumed: bool = False
    """An earlier run may have done some of its steps."""
    expires: float = 0.0
    """If set, the records of those steps may be gone from this time on."""
    redo: tuple[str, ...] = ()
    """The ids of inner calls in doubt, which an operator has said took no effect."""
    ancestors: tuple[str, ...] = ()
    """The tools that wait for it, the outermost first."""
    root: str = ""
    """The id of the outermost one's call."""
    root_deadline: float = 0.0
    ask: str = ""
    """Names one `ctx.call`, however many bridges its worker has asked."""

    @property
    def depth(self) -> int:
        return len(self.ancestors)


NO_LINEAGE = Lineage()
