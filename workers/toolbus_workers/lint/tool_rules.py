"""Rules for a tool's name and description."""

import re
from collections import defaultdict
from collections.abc import Sequence

from toolbus_workers.lint.rule import Rule
from toolbus_workers.lint.words import GRAMMAR, VAGUE, VERBS, is_english, stem, words
from toolbus_workers.model.tool import Tool

_PORTABLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_WHEN = {"use", "used", "useful", "when", "whenever", "if", "before", "after", "instead", "for"}
_SPEAKS_FOR_ITSELF = 6
"""A description of this many words usually shows what the tool is for without saying "when"."""


class Peers:
    """The tools among which a model has to choose."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._described: dict[str, list[Tool]] = defaultdict(list)
        for tool in tools:
            self._described[_description(tool)].append(tool)

    def twin_of(self, tool: Tool) -> Tool | None:
        """Another tool of its file or server with its description. Its own versions don't count."""
        alike = self._described[_description(tool)]
        others = (each for each in alike if each.name != tool.name)
        return next((each for each in others if each.provider == tool.provider), None)


def _description(tool: Tool) -> str:
    return " ".join(tool.listing.get("description", "").split())


def _name_verb(tool: Tool, _: Peers) -> str | None:
    name, description = words(tool.name), words(_description(tool))
    # No list holds every verb, but a description tends to begin with the tool's own.
    opening = {stem(word) for word in description[:1]}
    if VERBS.isdisjoint(name) and opening.isdisjoint(map(stem, name)):
        return "The name does not seem to have a verb."
    return None


def _name_noun(tool: Tool, peers: Peers) -> str | None:
    name = words(tool.name)
    if len(name) == 1 and not _name_verb(tool, peers):
        return "The name does not say what the tool acts on."
    if all(word in VAGUE | GRAMMAR or word.isdigit() for word in name):
        return "The name could be that of any tool."
    return None


def _name_portable(tool: Tool, _: Peers) -> str | None:
    if _PORTABLE_NAME.fullmatch(tool.name):
        return None
    return "Some model APIs refuse a name with a dot, or of over 64 characters."


def _description_missing(tool: Tool, _: Peers) -> str | None:
    return None if _description(tool) else "There is no description."


def _description_vague(tool: Tool, _: Peers) -> str | None:
    if not (description := _description(tool)):
        return None
    said, named = words(description), {stem(word) for word in words(tool.name)}
    meant = {stem(word) for word in said if word not in VAGUE and word not in GRAMMAR}
    # A name as full as merge_pull_request leaves little to add.
    if meant <= named and len(meant) < 3:
        return "The description says no more than the name."
    return "The description is a single word." if len(said) == 1 else None


def _description_twin(tool: Tool, peers: Peers) -> str | None:
    if _description(tool) and (twin := peers.twin_of(tool)):
        return f"{twin.name} has the same description."
    return None


def _description_when(tool: Tool, peers: Peers) -> str | None:
    description = _description(tool)
    said = words(description)
    if len(said) >= _SPEAKS_FOR_ITSELF or not _WHEN.isdisjoint(said):
        return None
    if is_english(description) and not _description_vague(tool, peers):
        return "The description is short, and does not say when to use the tool."
    return None


_RENAME = 'Rename the function, or give the decorator name="search_manuals": a verb and a noun.'
_RENAME_MOUNTED = 'Give it a verb and a noun, with "rename" in the server\'s entry.'
_SAY = "what the tool does, what it returns, and when to use it."

RULES: list[Rule[[Tool, Peers]]] = [
    Rule("name-verb", _name_verb, _RENAME, _RENAME_MOUNTED, "advice"),
    Rule("name-noun", _name_noun, _RENAME, _RENAME_MOUNTED, "advice"),
    Rule("name-portable", _name_portable, _RENAME, _RENAME_MOUNTED, "advice"),
    Rule(
        "description-missing",
        _description_missing,
        f"Write a docstring that says {_SAY}",
        f'Give it a "description" that says {_SAY}',
    ),
    Rule(
        "description-vague",
        _description_vague,
        f"Say in the docstring {_SAY}",
        f'Say in its "description" {_SAY}',
    ),
    Rule(
        "description-twin",
        _description_twin,
        "Say in each docstring when to use that tool, and not the other.",
        'Say in each "description" when to use that tool, or "exclude" one in the server\'s entry.',
    ),
    Rule(
        "description-when",
        _description_when,
        'Add a sentence to the docstring, such as "Use it when ...".',
        'Add a sentence to its "description", such as "Use it when ...".',
        "advice",
    ),
]
