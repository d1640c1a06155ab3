"""The SQL tools on a PostgreSQL that these tests start."""

import asyncio
import contextlib

import pytest

from tests.rig import error_kind, free_port, info, wait_for
from tests.rig.services.postgres import PASSWORD, postgres_server
from tests.rig.sql import APPROVED, TOKEN, Tools, load
from toolbus import PermissionDeniedError, ToolError, TransientError
from toolbus.model.errors import SetupError
from toolbus_cli.linting import run_lint

SHOP = f"""
    CREATE ROLE agent LOGIN PASSWORD '{PASSWORD}';
    ALTER ROLE agent SET DateStyle = German;
    CREATE TYPE mood AS ENUM ('calm', 'keen');
    CREATE TABLE items (id serial PRIMARY KEY, name text UNIQUE, updated_at date, mood mood);
    COMMENT ON COLUMN items.name IS 'As on the label';
    CREATE TABLE sales (item int REFERENCES items DEFERRABLE INITIALLY DEFERRED, tag text);
    CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM items';
    INSERT INTO items (name, updated_at) VALUES ('tea', '2024-02-29'), ('茶; DROP', NULL);
    GRANT ALL ON items, sales, items_id_seq TO agent;
    CREATE TABLE salaries (amount numeric);
"""
STUBBORN = """DO $$ BEGIN LOOP
    BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN NULL; END;
END LOOP; END $$"""
SESSIONS = "SELECT wait_event FROM pg_stat_activity WHERE usename = 'agent'"


@pytest.fixture(scope="module")
def server():
    with postgres_server() as server:
        server.admin(SHOP)
        yield server


@pytest.fixture
def tools(server, tmp_path):
    return Tools(tmp_path, url=server.url("agent"), writable=True, max_rows=3, max_bytes=2000)


@contextlib.asynccontextmanager
async def flaky_network(server):
    """A port, and a list of words. Each in turn reaches the server, but its answer is lost."""
    port, doomed = free_port(), []

    async def serve(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        lost = asyncio.Event()

        async def up():
            with contextlib.closing(to_server), contextlib.suppress(ConnectionError):
                while data := await from_client.read(65536):
                    if doomed and doomed[0] in data:
                        doomed.pop(0)
                        lost.set()
                    to_server.write(data)

        async def down():
            with contextlib.closing(to_client), contextlib.suppress(ConnectionError):
                while (data := await from_server.read(65536)) and not lost.is_set():
                    to_client.write(data)

        await asyncio.gather(up(), down())

    async with await asyncio.start_server(serve, "127.0.0.1", port):
        yield port, doomed


async def test_through_the_bus_on_a_network_that_fails(rig, server):
    async with flaky_network(server) as (port, doomed):
        section = f'[builtin.sql]\nurl = "{server.url("agent", port)}"\nwritable = true\n'
        rig.config(f'{APPROVED}{section}[tools."sql_*"]\nbackoff = "10ms"')
        worker = rig.start("worker", "builtin", *rig.options)
        bridge = await rig.bridge(token=TOKEN).offers("sql_query", "sql_schema", "sql_execute")

        async def sell(tag):
            arguments = {"sql": "INSERT INTO sales VALUES (1, $1)", "params": [tag]}
            return await bridge.call("sql_execute", arguments)

        doomed.append(b"before")
        result = await sell("before")
        assert (result["structuredContent"]["rows_changed"], info(result)["attempts"]) == (1, 2)
        doomed.append(b"COMMIT")
        result = await sell("during")
        assert (error_kind(result), info(result)["attempts"]) == ("outcome_unknown", 1)
        select = {"sql": "SELECT tag, 1.10 FROM sales WHERE tag IS NOT NULL ORDER BY 1"}
        for result in await asyncio.gather(*(bridge.call("sql_query", select) for _ in range(12))):
            assert result["structuredContent"]["rows"] == [["before", "1.10"], ["during", "1.10"]]
        assert error_kind(await bridge.call("sql_query", {"sql": "SELECT wipe()"})) == "permission"
        tables = (await bridge.call("sql_schema"))["structuredContent"]["tables"]
        assert [table["name"] for table in tables] == ["items", "sales"]
        assert await worker.stop() == 0
        assert PASSWORD not in worker.log and "Traceback" not in worker.log


async def test_values_keep_their_meaning(tools):
    for literal, kind, value in [
        ("12345678901234567890.10", "numeric", "12345678901234567890.10"),
        ("9007199254740993", "bigint", "9007199254740993"),
        ("0.1::real", "real", 0.1),
        ("'NaN'::float", "double precision", "NaN"),
        ("true", "boolean", True),
        ("'\\x00ff'::bytea", "bytea", {"base64": "AP8="}),
        ("date '0044-03-15 BC'", "date", "0044-03-15 BC"),
        ("timestamptz 'infinity'", "timestamp with time zone", "infinity"),
        ("interval '1 month'", "interval", "P1M"),
        ("'[0.10]'::jsonb", "jsonb", "[0.10]"),
        ("ARRAY[1.50, NULL]", "numeric[]", ["1.50", None]),
        ("'calm'::mood", "mood", "calm"),
    ]:
        result = await tools.query(f"SELECT {literal} AS a, 1 AS a")
        assert result.rows == [[value, 1]]
        assert [(c.name, c.type) for c in result.columns] == [("a", kind), ("a", "integer")]


async def test_ordinary_statements_work(tools):
    for sql, params, rows in [
        ("-- drop\nSELECT id FROM items WHERE updated_at = $1; -- end", ["2024-02-29"], [[1]]),
        ("WITH t AS (TABLE items) SELECT name FROM t WHERE name LIKE '%;%'", [], [["茶; DROP"]]),
        ("SELECT $1 * $1, $2, $3, $4::int", [300, 0.1, False, None], [[90000, "0.1", False, None]]),
        ("SELECT id FROM items WHERE name = $1", ["' OR true --"], []),
        ("SELECT length($1)", ["x" * 3_000_000], [[3_000_000]]),
        ("SHOW transaction_read_only", [], [["on"]]),
    ]:
        result = await tools.query(sql, params)
        assert result.rows == rows and result.columns
    assert (await tools.query("EXPLAIN SELECT * FROM items")).rows
    (table,) = (await tools.schema("public.items")).tables
    for words in ("PRIMARY KEY (id)", "UNIQUE (name)", "As on the label", "'calm', 'keen'"):
        assert words in table.definition


async def test_the_database_refuses_writes_and_files(tools, server, tmp_path):
    for sql in [
        "WITH gone AS (DELETE FROM items RETURNING id) SELECT * FROM gone",
        "EXPLAIN ANALYZE DELETE FROM items",
        "SELECT nextval('items_id_seq')",
        "SELECT * INTO TEMP copied FROM items",
        "COMMIT; DELETE FROM items",
        "SELECT * FROM salaries",
        f"SELECT pg_read_file('{tmp_path}/toolbus.toml')",
        f"COPY items TO '{tmp_path}/items'",
        "COPY items TO PROGRAM 'true'",
    ]:
        with pytest.raises(PermissionDeniedError, match="allowed"):
            await tools.query(sql)
    for sql in [
        "SET TRANSACTION READ WRITE",
        "DO $$ BEGIN COMMIT; DELETE FROM items; END $$",
        "DO $$ BEGIN RESET transaction_read_only; DELETE FROM items; END $$",
        "PREPARE TRANSACTION 'left behind'",
        "COPY items TO STDOUT",
        "SELECT $1",
    ]:
        with pytest.raises(ToolError):
            await tools.query(sql)
    assert server.admin("SELECT count(*) FROM items") == [(2,)]
    assert server.admin("TABLE pg_prepared_xacts") == []


async def test_nothing_of_a_session_reaches_the_next(tools, server):
    await tools.query("SELECT set_config('search_path', '', false), pg_advisory_lock(1)")
    await tools.execute("CREATE TEMP TABLE items (id int)")
    assert (await tools.query("SELECT count(*) FROM items")).rows == [[2]]
    await wait_for(lambda: not server.admin("SELECT FROM pg_locks WHERE locktype = 'advisory'"))


async def test_limits_hold_without_fetching_everything(tools, server):
    page = await tools.query("SELECT generate_series(1, 1e15::bigint)", offset=3)
    assert page.rows == [[4], [5], [6]] and "offset=6" in page.note
    page = await tools.query("SELECT repeat('x', 900), generate_series(1, 1e15::bigint)")
    assert len(page.rows) == 2 and "2000 bytes" in page.note
    wide = "SELECT CASE WHEN i < 5 THEN repeat('x', 9000000) END FROM generate_series(1, 5) AS i"
    assert (await tools.query(wide, offset=4)).rows == [[None]]
    for sql in ("SELECT repeat('x', 40000000)", "SELECT repeat('x', 20000000)::int"):
        with pytest.raises(ToolError, match="over 16 MiB"):
            await tools.query(sql)
    await wait_for(lambda: not server.admin(SESSIONS))


async def test_a_slow_or_cancelled_statement_stops_on_the_server(tools, server, tmp_path):
    hasty = Tools(tmp_path, url=server.url("agent"), time_limit="500ms")
    for sql in ("SELECT set_config('statement_timeout', '0', false), pg_sleep(60)", STUBBORN):
        with pytest.raises(ToolError, match=r"stopped after 0\.5 s"):
            await hasty.query(sql)
        await wait_for(lambda: not server.admin(SESSIONS))
    call = asyncio.ensure_future(tools.query(STUBBORN))
    await wait_for(lambda: ("PgSleep",) in server.admin(SESSIONS))
    call.cancel()
    await wait_for(lambda: call.cancelled() and not server.admin(SESSIONS))


async def test_a_change_is_whole_or_absent(tools, server):
    change = await tools.execute(
        "INSERT INTO sales SELECT 2 FROM generate_series(1, 9) RETURNING 1"
    )
    assert (change.rows_changed, len(change.rows), change.truncated) == (9, 3, True)
    with pytest.raises(ToolError, match=r"nothing was changed.*foreign key"):
        await tools.execute("INSERT INTO sales VALUES (2), (99)")
    with pytest.raises(ToolError, match="NUL"):
        await tools.execute("DELETE FROM sales WHERE tag = $1", ["before\0more"])
    for sql in ("BEGIN", "ROLLBACK", "DELETE FROM sales; SELECT 1"):
        with pytest.raises(PermissionDeniedError):
            await tools.execute(sql)
    assert server.admin("SELECT count(*) FROM sales WHERE item = 2") == [(9,)]


@pytest.mark.parametrize(
    ("role", "change", "power"),
    [
        ("a", "ALTER ROLE a SUPERUSER", "SUPERUSER"),
        ("b", "GRANT admin TO b", "SUPERUSER"),
        ("c", "GRANT pg_read_server_files TO c", "pg_read_server_files"),
        ("d", "GRANT pg_execute_server_program TO d", "pg_execute_server_program"),
        ("e", "GRANT EXECUTE ON FUNCTION lo_export TO e", "EXECUTE on lo_export"),
        ("f", "ALTER ROLE f REPLICATION", "REPLICATION"),
    ],
)
async def test_a_role_that_reaches_further_is_refused(server, tmp_path, role, change, power):
    server.admin(f"CREATE ROLE {role} LOGIN NOINHERIT PASSWORD '{PASSWORD}'")
    tools = Tools(tmp_path, url=server.url(role))
    server.admin(change)
    with pytest.raises(PermissionDeniedError, match=power):
        await tools.query("SELECT 1")
    with pytest.raises(SetupError, match=f"{power}.*CREATE ROLE"):
        load(tmp_path, url=server.url(role))


async def test_a_database_that_is_down_is_transient_and_passwords_stay_hidden(tmp_path, caplog):
    place = f"127.0.0.1:{free_port()}/shop"
    tools = Tools(tmp_path, url=f"postgresql://me:{PASSWORD}@{place}", writable=True)
    with pytest.raises(TransientError) as caught:
        await tools.execute("DELETE FROM items")
    assert caught.value.changed_nothing
    assert "cannot connect yet" in caplog.text and PASSWORD not in caplog.text
    for password in (f"a@{PASSWORD}", f"a/{PASSWORD}", f"%{PASSWORD}"):
        with pytest.raises(SetupError, match="%40") as caught:
            load(tmp_path, url=f"postgresql://me:{password}@{place}")
        assert PASSWORD not in str(caught.value)


def test_the_tools_pass_lint(tools, tmp_path):
    assert run_lint(["builtin"], tmp_path / "toolbus.toml", (), 30, as_json=False) == 0
