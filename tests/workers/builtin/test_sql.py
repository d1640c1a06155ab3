"""The SQL tools on SQLite. tests/interop/builtin/test_postgres.py has them on PostgreSQL."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys

import psutil
import pytest

from tests.rig import wait_for
from tests.rig.sql import APPROVED, Tools, load
from toolbus import PermissionDeniedError, ToolError, TransientError
from toolbus.model.errors import SetupError
from toolbus_workers.builtin.sql import sqlite_child
from toolbus_workers.sources.python.toolset import tools_of

SHOP = """
    CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT UNIQUE, updated_at TEXT);
    CREATE TABLE sales (item REFERENCES items DEFERRABLE INITIALLY DEFERRED);
    CREATE INDEX by_time ON items (updated_at);
    CREATE VIRTUAL TABLE notes USING fts5(body);
    CREATE VIRTUAL TABLE places USING rtree(id, low, high);
    INSERT INTO items VALUES (1, 'tea', '2024-02-29'), (2, '茶; DROP', NULL);
    INSERT INTO notes VALUES ('green tea');
"""
URL = "sqlite:///商店 #1?.db"
ENDLESS = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n)"
# One call of one function, in which SQLite never looks for an interrupt.
STUCK = "ltrim(printf('%.*c', 4000000, 'a'), printf('%.*c', 40000, 'b') || 'a')"


@pytest.fixture
def shop(tmp_path):
    path = tmp_path / URL.removeprefix("sqlite:///")
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA synchronous = OFF; {SHOP}")
    return path


@pytest.fixture
def tools(shop):
    return Tools(shop.parent, url=URL, writable=True, max_rows=3, max_bytes=1000)


def statements_running():
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if sqlite_child.__file__ in child.cmdline():
                found.append(child)
    return found


def test_through_the_bus(toolbus, shop):
    bus = toolbus(load(shop.parent, url=URL, writable=True), config=APPROVED)
    insert, pair = "INSERT INTO items (id, name) VALUES (?, ?)", [2**63 - 1, {"base64": "AP8="}]
    assert bus.call("sql_execute", sql=insert, params=pair).structured["rows_changed"] == 1
    select = "SELECT id, name AS id, 9e999 AS x, updated_at FROM items WHERE id > :least"
    assert bus.call("sql_query", sql=select, params={"least": 2}).structured == {
        "columns": [
            {"name": "id", "type": "integer"},
            {"name": "id", "type": "blob"},
            {"name": "x", "type": "real"},
            {"name": "updated_at", "type": "null"},
        ],
        "rows": [["9223372036854775807", {"base64": "AP8="}, "Infinity", None]],
        "truncated": False,
        "note": None,
    }
    (table,) = bus.call("sql_schema", table="ITEMS").structured["tables"]
    assert "name TEXT UNIQUE" in table["definition"] and "INDEX by_time" in table["definition"]
    assert bus.call("sql_query", sql="DELETE FROM items").error_kind == "permission"
    typo = bus.call("sql_query", sql="SELECT nmae FROM items")
    assert (typo.is_error, typo.error_kind, typo.attempts) == (True, None, 1)
    assert "no such column: nmae" in typo.text and "Use sql_schema" in typo.text


def test_writing_is_opt_in(shop):
    def risks(**settings):
        tools = tools_of(load(shop.parent, url=f"sqlite:///{shop}", **settings))
        return {tool.name: tool.declared["risk"] for tool in tools}

    assert risks() == {"sql_query": 1, "sql_schema": 1}
    assert risks(writable=True)["sql_execute"] == 3


async def test_ordinary_statements_work(tools):
    for sql, rows in {
        "-- delete?\nSELECT updated_at /* ; */ FROM items WHERE id = 1; -- end": [["2024-02-29"]],
        "WITH t AS (SELECT name FROM items) SELECT * FROM t WHERE name LIKE '%;%'": [["茶; DROP"]],
        "SELECT replace(value, 'a', 'b') FROM json_each('[\"a\"]')": [["b"]],
        "SELECT body FROM notes WHERE notes MATCH 'tea'": [["green tea"]],
        "SELECT count(*) FROM places": [[0]],
        "SELECT name FROM pragma_table_info('sales')": [["item"]],
        "PRAGMA User_Version": [[0]],
        "SELECT CAST(x'ff' AS TEXT), 0.1, ''": [[{"base64": "/w=="}, 0.1, ""]],
    }.items():
        assert (await tools.query(sql)).rows == rows
    assert (await tools.query("EXPLAIN QUERY PLAN SELECT * FROM items")).rows
    assert (await tools.query("SELECT 1 FROM items WHERE name = ?", ["' OR 1 --"])).rows == []
    assert (await tools.query("VALUES (1), (NULL), ('a')")).columns[0].type == "integer or text"


async def test_refusals_leave_every_file_as_it_was(tools, shop):
    before = {path: path.read_bytes() for path in shop.parent.iterdir()}
    other = shop.parent / "other.db"
    never = [
        f"ATTACH '{other}' AS other",
        f"SELECT load_extension('{other}')",
        "SELECT FTS3_TOKENIZER('simple')",
        "PRAGMA writable_schema = ON",
        "PRAGMA journal_mode = WAL",
        "SELECT 1; DELETE FROM items",
        "COMMIT",
    ]
    writes = [
        "WITH t AS (SELECT 1) DELETE FROM items RETURNING id",
        "DROP TABLE sales",
        "CREATE TEMP TABLE t (a)",
        f"VACUUM INTO '{other}'",
    ]
    for sql in never + writes:
        with pytest.raises(PermissionDeniedError, match="only"):
            await tools.query(sql)
    for sql in never:
        with pytest.raises(PermissionDeniedError, match="only"):
            await tools.execute(sql)
    with pytest.raises(ToolError, match="VACUUM"):
        await tools.execute(writes[-1])
    assert {path: path.read_bytes() for path in shop.parent.iterdir()} == before


async def test_mistakes_say_what_to_change(tools):
    for sql, params, words in [
        ("SELECT ?", [], "bindings"),
        ("SELECT ?", [2**64], "too large"),
        ("-- nothing", [], "no result"),
        ("SELECT 1\0 WHERE 0", [], "NUL"),
        ("SELECT zeroblob(1e9)", [], "over 16 MiB"),
        ("SELECT zeroblob(9e6), zeroblob(9e6)", [], "over 16 MiB"),
        (f"{ENDLESS} SELECT zeroblob(1e6) || i FROM n ORDER BY 1", [], "256 MiB of memory"),
    ]:
        with pytest.raises(ToolError, match=words):
            await tools.query(sql, params)
    with pytest.raises(ToolError, match="no table 'item'"):
        await tools.schema("item")


async def test_a_cut_result_says_how_to_go_on(tools):
    page = await tools.query(f"{ENDLESS} SELECT i FROM n", offset=3)
    assert (page.rows, page.truncated) == ([[4], [5], [6]], True) and "offset=6" in page.note
    assert not (await tools.query("VALUES (1), (2), (3)")).truncated
    page = await tools.query(f"{ENDLESS} SELECT hex(zeroblob(200)) FROM n")
    assert len(page.rows) == 2 and "1000 bytes" in page.note and "offset=2" in page.note
    page = await tools.query("SELECT zeroblob(2000)")
    assert page.truncated and "substr()" in page.note
    assert "offset=3" in (await tools.schema()).note


async def test_a_change_is_whole_or_absent(tools):
    change = await tools.execute(f"{ENDLESS} INSERT INTO sales SELECT 1 FROM n LIMIT 9 RETURNING 1")
    assert (change.rows_changed, len(change.rows), change.truncated) == (9, 3, True)
    with pytest.raises(ToolError, match="UNIQUE"):
        await tools.execute("INSERT OR FAIL INTO items (name) VALUES ('new'), ('tea')")
    with pytest.raises(ToolError, match="FOREIGN KEY"):
        await tools.execute("INSERT INTO sales VALUES (99)")
    counts = await tools.query("SELECT count(*), (SELECT count(*) FROM items) FROM sales")
    assert counts.rows == [[9, 2]]
    await tools.execute("INSERT INTO notes VALUES ('black tea')")
    await tools.execute("ALTER TABLE items ADD price")
    assert "price" in (await tools.schema("items")).tables[0].definition


async def test_the_time_limit_stops_a_statement_and_a_lock_is_transient(shop):
    tools = Tools(shop.parent, url=URL, writable=True, time_limit="400ms")
    with pytest.raises(ToolError, match=r"stopped after 0\.4 s"):
        await tools.query(f"SELECT {STUCK}")
    with pytest.raises(ToolError, match="nothing was changed"):
        await tools.execute(f"UPDATE items SET name = iif(id = 1, zeroblob(5e6), {STUCK})")
    assert not statements_running()
    with contextlib.closing(sqlite3.connect(f"{shop.as_uri()}?mode=ro", uri=True)) as reader:
        reader.execute("BEGIN")
        assert reader.execute("SELECT name FROM items WHERE id = 1").fetchall() == [("tea",)]
        with pytest.raises(TransientError, match="locked") as caught:
            await tools.execute("DELETE FROM items")
    assert caught.value.changed_nothing


async def test_a_cancelled_call_stops_its_statement(tools):
    call = asyncio.ensure_future(tools.query(f"SELECT {STUCK}"))
    await wait_for(statements_running)
    call.cancel()
    await asyncio.wait([call])
    assert call.cancelled() and not statements_running()


async def test_a_death_during_the_commit_leaves_it_in_doubt(tools, shop):
    def is_committing():
        # A writer that waits for a reader to leave keeps new readers out.
        read = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('SELECT * FROM sales')"
        command = [sys.executable, "-S", "-c", read, shop]
        return b"locked" in subprocess.run(command, capture_output=True).stderr

    with contextlib.closing(sqlite3.connect(shop)) as reader:
        reader.executescript("BEGIN; SELECT * FROM items")
        call = asyncio.ensure_future(tools.execute("DELETE FROM items"))
        await wait_for(is_committing)
        (statement,) = statements_running()
        statement.kill()
        with pytest.raises(TransientError, match="did not confirm the commit") as caught:
            await call
    assert not caught.value.changed_nothing


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("sqlite:///missing.db", "cannot read .*missing.db"),
        ("sqlite:///toolbus.toml", "not an SQLite database"),
        ("mysql://me:hunter2@127.0.0.1/shop", "url must be like"),
        (["postgresql://me:hunter2@127.0.0.1/shop"], "url must be like"),
        ("postgresql://me:hunter2@127.0.0.1/shop", r"toolbus\[postgres\]"),
    ],
)
def test_a_mistake_in_the_section_names_the_fix(tmp_path, monkeypatch, url, words):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(SetupError, match=words) as caught:
        load(tmp_path, url=url)
    assert "hunter2" not in str(caught.value)


def test_a_misspelt_name_in_double_quotes_is_no_text(toolbus, shop):
    bus = toolbus(load(shop.parent, url=URL, writable=True), config=APPROVED)
    for tool, sql in [
        ("sql_query", 'SELECT "nmae" FROM items WHERE id > ?'),
        ("sql_execute", 'UPDATE items SET updated_at = "nmae" WHERE id > ?'),
        ("sql_execute", """DELETE FROM items /* ' */ WHERE "nmae" != 'tea' AND id > ?"""),
    ]:
        result = bus.call(tool, sql=sql, params=[0])
        assert result.is_error and "no such column: nmae" in result.text
    right = """SELECT "name", '"x"' AS "a`""b", "updated_at" || '' FROM "items" -- "y'"""
    found = bus.call("sql_query", sql=right).structured
    assert [each["name"] for each in found["columns"]] == ["name", 'a`"b', """"updated_at" || ''"""]
    assert found["rows"] == [["tea", '"x"', "2024-02-29"], ["茶; DROP", '"x"', None]]
