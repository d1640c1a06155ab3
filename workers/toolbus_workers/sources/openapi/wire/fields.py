"""The flat list of names and values that a query, a cookie header and a form each are.

An object that is spread over one brings names of the caller's choosing. None may stand in for
another argument, which could be fixed or hidden, or for a credential.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from toolbus.text.sensitive import spelling
from toolbus_workers.model.tool import InvalidArgumentsError
from toolbus_workers.sources.openapi.wire.styles import Pair

MAX_FIELDS, MAX_NAME = 10_000, 1000
"""A name is repeated for each item of a list, so a small argument could make a huge request."""
_OURS = ""


class FieldNames:
    """Which names belong to which argument."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._declared: dict[str, set[str]] = defaultdict(set)
        # Rails, Laravel and others take `_method` for the request's method.
        self._reserved = {"_method"}
        for name in reserved:
            self.declare(_OURS, [name])

    def declare(self, owner: str, names: Iterable[str]) -> None:
        for name in names:
            self._declared[_root(name)].add(owner)

    def checked(self, given: Iterable[tuple[str, Iterable[Pair]]]) -> Iterator[tuple[str, Pair]]:
        """Each argument's pairs, by its name on the wire. Raises InvalidArgumentsError."""
        senders: dict[str, str] = {}
        pairs = ((owner, pair) for owner, own in given for pair in own)
        for count, (owner, (name, value)) in enumerate(pairs):
            if count >= MAX_FIELDS or len(name) > MAX_NAME:
                limits = f"over {MAX_FIELDS:,} fields, or a name of over {MAX_NAME:,} characters"
                raise InvalidArgumentsError(f"{owner:.100}: it makes {limits}")
            root = _root(name)
            is_declared = owner in self._declared.get(_root(owner), ())
            if not (is_declared and (name == owner or name.startswith(f"{owner}["))):
                # Fields that nobody has declared may share a root, as `a[x]` and `a[y]` do.
                sender = owner if is_declared else _OURS
                is_free = owner in self._declared.get(root, [owner]) and name not in self._reserved
                if not is_free or senders.setdefault(root, sender) != sender:
                    raise InvalidArgumentsError(f"{owner:.100}: the name {name:.100} is taken")
            yield owner, (name, value)


def _root(name: str) -> str:
    """Servers take `Tenant`, `tenant[]` and `tenant[0]` for `tenant`."""
    return spelling(name.lstrip("[").partition("[")[0])
