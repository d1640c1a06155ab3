"""What a result tells the model beside its documents."""

import re
from collections.abc import Iterator

from toolbus_workers.builtin.nosql import order
from toolbus_workers.builtin.nosql.answers import Collection
from toolbus_workers.builtin.nosql.query import EXAMPLES, Document, Query
from toolbus_workers.builtin.query_limits import BoundedPage

_LOOKALIKES = {
    "$oid": r"(?i)[0-9a-f]{24}",
    "$uuid": r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "$date": r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.Z+-]{2,20})?",
    "$numberLong": r"-?\d{16,19}",
    "$numberDecimal": r"-?\d{1,34}\.\d{1,34}",
}
_SHELL_CALL = re.compile(r"""\w+\(["'](.*)["']\)""")


def about(query: Query, page: BoundedPage[Document]) -> str | None:
    if page.is_cut:
        note = page.cut_note("document", "Ask for fewer fields with a projection")
        is_random = order.can_change(query.filter, query.pipeline)
        return note + ("; this query is random, so pages can overlap." if is_random else ".")
    if page.rows or page.offset:
        return None
    hints = dict.fromkeys(_hints([query.filter, query.pipeline]))
    advice = list(hints)[:3] or ["nosql_schema shows the fields and their types."]
    return " ".join(["Nothing matched.", *advice])


def about_schema(page: BoundedPage[Collection], is_out_of_time: bool) -> str | None:
    if is_out_of_time:
        return f"Cut since time ran short. For the rest, call again with offset={page.next_offset}."
    note = page.cut_note("collection", "See its fields with nosql_query")
    return f"{note}." if page.is_cut else None


def _hints(value: object) -> Iterator[str]:
    """Such text is not converted for the model, since a field can really hold it as text.

    No value is quoted: the operator may have fixed it, and then the caller must not learn it.
    """
    if isinstance(value, str):
        text = call[1] if (call := _SHELL_CALL.fullmatch(value)) else value
        for key, pattern in _LOOKALIKES.items():
            if re.fullmatch(pattern, text):
                example = f'{{"{key}": {EXAMPLES[key]}}}'
                yield f"Plain text matches only text. For a {key}, try the form {example}."
    elif isinstance(value, list):
        for item in value:
            yield from _hints(item)
    elif isinstance(value, dict) and value.keys().isdisjoint(_LOOKALIKES):
        yield from _hints(list(value.values()))
