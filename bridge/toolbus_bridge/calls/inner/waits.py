"""Which tools wait for which, among the inner calls on this bridge."""

import contextlib
from collections import Counter
from collections.abc import Iterator


class ToolWaits:
    def __init__(self) -> None:
        self._pairs = Counter[tuple[str, str]]()

    @contextlib.contextmanager
    def of(self, outer: str, inner: str) -> Iterator[None]:
        self._pairs[outer, inner] += 1
        try:
            yield
        finally:
            self._pairs -= Counter([(outer, inner)])

    def is_a_circle(self, tool: str, ancestors: tuple[str, ...]) -> bool:
        """Whether `tool` is one of these, or some of its calls wait for one, at any remove."""
        reached = [tool]
        for each in reached:
            reached += [to for by, to in self._pairs if by == each and to not in reached]
        return not set(reached).isdisjoint(ancestors)
