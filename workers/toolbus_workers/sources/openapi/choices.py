"""Which operations an entry's tags and methods let through."""

from dataclasses import replace
from fnmatch import fnmatchcase

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_workers.config import tool_filter
from toolbus_workers.config.entry import Choices, ServerEntry
from toolbus_workers.sources.openapi.document.operations import METHODS, Operation, by_name


def chosen(entry: ServerEntry, choices: Choices, every: list[Operation]) -> dict[str, Operation]:
    """By their own names. Raises SetupError for a misspelling, which could serve too much."""
    tags = {tag.lower() for each in every for tag in each.tags}
    for tag in (*(choices.tags or ()), *choices.tags_off):
        if not any(_matches(each, [tag]) for each in tags):
            raise SetupError(f"no operation has the tag {tag!r}. {values.nearest(tag, tags):.300}")
    for method in (*(choices.methods or ()), *choices.methods_off):
        if method.upper() not in METHODS:
            raise SetupError(f"{method!r} is no HTTP method. Choose from: {', '.join(METHODS)}.")
    # Operations that share an id have other names too, but that id switches all of them off.
    ids = set(tool_filter.chosen(replace(entry, include=("*",)), {each.id for each in every}))

    def is_on(operation: Operation) -> bool:
        return (
            operation.id in ids
            and _passes(operation.tags, choices.tags, choices.tags_off)
            and _passes([operation.method], choices.methods, choices.methods_off)
        )

    return {name: each for name, each in by_name(every).items() if is_on(each)}


def _passes(own: list[str], on: tuple[str, ...] | None, off: tuple[str, ...]) -> bool:
    is_included = on is None or any(_matches(each, on) for each in own)
    return is_included and not any(_matches(each, off) for each in own)


def _matches(word: str, globs: tuple[str, ...] | list[str]) -> bool:
    return any(word.lower() == e.lower() or fnmatchcase(word.lower(), e.lower()) for e in globs)
