"""Which of a server's tools its entry lets through, in our words or in any host's."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from toolbus.model.errors import SetupError
from toolbus_workers.config.entry import ServerEntry, ToolRules
from toolbus_workers.config.names import listed_names

# Keys are compared in lower case and without separators: Codex's `disabled_tools` is Roo's.
_DENYING = ("disabled", "exclude", "excluded", "blocked", "denied", "deny", "disallowed")
_ALLOWING = ("enabled", "include", "included", "allowed", "allow", "")
DENY_LISTS = {"exclude", *(f"{word}tools" for word in _DENYING)}
ALLOW_LISTS = {"include", *(f"{word}tools" for word in _ALLOWING)}
SWITCHES = {"disabled": False, "disable": False, "enabled": True, "enable": True, "isactive": True}
"""The value of each with which a server is on."""
OPERATION_LISTS = {
    **dict.fromkeys(("includetags", "tags"), "tags"),
    **dict.fromkeys(("includemethods", "methods"), "methods"),
    "excludetags": "tags_off",
    "excludemethods": "methods_off",
}
"""These choose among the operations of a REST API. Each fills a field of `Choices`."""
KNOWN = {*DENY_LISTS, *ALLOW_LISTS, *SWITCHES}
_SOUNDS_RESTRICTIVE = re.compile(
    r"(allow|deny|block|white|black)list|sandboxenabled|^(deny|filter|permissions)$"
    r"|clude(tags|methods)$"
    r"|(disabl|exclu|block|den[iy]|forbid|hid[de]|filter|only|restrict).*tool"
    r"|tool.*(abled|clude|block|den[iy]|allow|filter|permission)"
)


def plain(key: str) -> str:
    return re.sub(r"[-_ ]", "", key.lower())


def refuse_unknown_restrictions(written: Mapping[str, Any], origin: str) -> None:
    """Other keys are the host's own business, but ignoring one of these could serve too much."""
    known = KNOWN.union(OPERATION_LISTS) if "openapi" in written else KNOWN
    for key, value in written.items():
        if (word := plain(key)) in known:
            continue
        if close := difflib.get_close_matches(word, known - {"tools"}, 1, 0.85):
            meant = re.sub("(tools|tags|methods)$", lambda end: end[0].title(), close[0])
            raise SetupError(f"{origin}: unknown key {key!r}. Did you mean {meant!r}?")
        if value and _SOUNDS_RESTRICTIVE.search(word):
            raise SetupError(
                f"{origin}: toolbus cannot keep the restriction in {key!r}. Take it out, and "
                'choose tools with "include" and "exclude", or confine the worker.'
            )


def names(value: object) -> tuple[str, ...]:
    """A list of names, or one string with commas."""
    items = value.split(",") if isinstance(value, str) else value
    if not (isinstance(items, list) and all(isinstance(each, str) for each in items)):
        raise ValueError("a list of names")
    return tuple(each.strip() for each in items if each.strip())


def in_all(allow_lists: Iterable[Iterable[str]]) -> tuple[str, ...]:
    """The globs for the tools that every list allows."""
    include: tuple[str, ...] = ("*",)
    for allowed in allow_lists:
        # Gemini CLI takes `name(...)` for the name.
        theirs = [each.partition("(")[0] for each in allowed]
        include = tuple(dict.fromkeys((*_within(theirs, include), *_within(include, theirs))))
    return include


def _within(narrow: Iterable[str], wide: Iterable[str]) -> list[str]:
    """Two globs that only overlap are both left out, which errs on the safe side."""
    return [each for each in narrow if any(each == w or fnmatchcase(each, w) for w in wide)]


def host_spelling(name: str) -> str:
    """Hosts replace in a name what a model's API would refuse."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _is_left_on(host: ToolRules, own: str) -> bool:
    name = host.prefix + host_spelling(own)
    return next((is_on for glob, is_on in reversed(host.rules) if fnmatchcase(name, glob)), True)


def chosen(entry: ServerEntry, own_names: Collection[str]) -> list[str]:
    """The server's tools that are on."""
    listed, off = listed_names(entry.prefix, own_names) | entry.rename, set[str]()
    for pattern in entry.exclude:
        denied = {own for own in own_names if fnmatchcase(own, pattern)}
        # A glob such as `s*` would match every listed name of a server called `search`.
        if not denied and "_" in pattern:
            denied = {own for own in own_names if fnmatchcase(listed[own], pattern)}
        off |= denied
    off |= {own for own in own_names for each in entry.host_rules if not _is_left_on(each, own)}
    on = (own for own in own_names if own and own not in off)
    return [own for own in on if any(fnmatchcase(own, each) for each in entry.include or ("*",))]
