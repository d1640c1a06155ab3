"""What the tools return."""

from dataclasses import dataclass

from toolbus_workers.builtin.nosql.query import Document
from toolbus_workers.builtin.query_limits import Note


@dataclass
class Documents:
    documents: list[Document]
    truncated: bool
    note: Note


@dataclass
class Collection:
    name: str
    kind: str
    fields: dict[str, str]
    indexes: list[str]
    note: str | None


@dataclass
class Collections:
    collections: list[Collection]
    truncated: bool
    note: Note
