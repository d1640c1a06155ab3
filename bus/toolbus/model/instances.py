"""What bridges and workers both know about callers' own instances of mounted servers."""

import msgspec

SELF_TEST = "(self-test)"
"""The caller of a self-test. It only reads, and leaves no trace on who has which instance."""


class InstanceMark(msgspec.Struct, frozen=True, order=True, omit_defaults=True):
    """Which instance of a server ran a call. Of one worker's marks, the greater is the later."""

    worker: str = ""
    number: int = 0
    """That of the caller's own instance. For the common one, the last that was given out."""
    is_common: bool = False
