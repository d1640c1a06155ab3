"""What an operator types to find rows. The console's core/search.js follows the same rule."""

import re
from dataclasses import dataclass

# People also type `git_*`, or paste an id as the console shortens it.
_BETWEEN = re.compile(r"[\s*…]+")


@dataclass(frozen=True)
class Keywords:
    """A row matches if each word is part of one of its texts, in upper or lower case."""

    words: tuple[str, ...] = ()

    @classmethod
    def of(cls, typed: str) -> "Keywords":
        return cls(tuple(word for word in _BETWEEN.split(typed.lower()) if word))

    def __bool__(self) -> bool:
        return bool(self.words)

    def match(self, *texts: str | None) -> bool:
        if not self.words:
            return True
        row = "\n".join(filter(None, texts)).lower()
        return all(word in row for word in self.words)
