"""Says where another thread is, for a message about code that does not return."""

import sys
import sysconfig
import traceback
from types import CodeType

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def line_of(thread: int) -> str:
    """The innermost line that is the user's own, since a library's would not say what to mend."""
    stack: list[tuple[CodeType, int]] = []
    if innermost := sys._current_frames().get(thread):
        for frame, line in traceback.walk_stack(innermost):
            if stack and frame.f_globals.get("__name__", "").startswith("toolbus"):
                break
            stack.append((frame.f_code, line))
    if not stack:
        return "an unknown line"
    own = (each for each in stack if not each[0].co_filename.startswith((*_LIBRARIES, "<")))
    code, line = next(own, stack[-1])
    return f"{code.co_filename}:{line}, in {code.co_name}"
