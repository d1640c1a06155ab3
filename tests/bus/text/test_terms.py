"""Text as terms, and queries that stay text."""

import sqlite3

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from toolbus.text import terms


def finds(query, *texts):
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE VIRTUAL TABLE t USING fts5(body, tokenize = '{terms.TOKENIZER}')")
    database.executemany("INSERT INTO t VALUES (?)", [[terms.indexed(each)] for each in texts])
    rows = database.execute("SELECT rowid FROM t WHERE t MATCH ?", [terms.any_of(query)])
    found = [texts[row - 1] for (row,) in rows]
    database.close()
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("get_user-name.v2", "get user name v2"),
        ("getHTTPStatus", "gethttpstatus get http status"),
        ("list URLs", "list urls"),
        ("查询天气", "查询 询天 天气"),
        ("IP定位\uff0c图", "ip 定位 图"),
        ("\uff29\uff30 Straße", "ip strasse"),
        ("?! _", ""),
    ],
)
def test_terms(text, expected):
    assert terms.terms(text) == expected.split()


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("deleting files", "deleteFile"),
        ("github", "GitHub"),
        ("cafe", "Café"),
        ("明天的天气", "查询天气预报"),
        ("查", "查询天气预报"),
    ],
)
def test_a_query_finds_other_forms_of_its_words(query, text):
    assert finds(query, text, "send mail", "发送邮件") == [text]


def test_operators_are_words():
    assert finds("cats NOT dogs", "cats", "dogs", "mice") == ["cats", "dogs"]
    assert finds('body: "mi* NEAR(', "cats", "mice") == []


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.sampled_from('"*^:(){}-+ \0\ud800天') | st.characters(), max_size=20))
@example("")
def test_any_text_is_a_query_that_matches_nothing_unrelated(query):
    assert finds(query, "x" * 400) == []
