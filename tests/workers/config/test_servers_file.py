"""`mcpServers` files load as hosts and people save them, or the mistake is named."""

import json
import sys

import pytest

from toolbus.model.errors import SetupError
from toolbus_workers.config.entry import ServerEntry
from toolbus_workers.config.servers_file import read_entries

URL = "https://example.com/mcp"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN", "7")

    def read(content, name="mcp.json"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps({"mcpServers": {"a": content}})
        path.write_bytes(text.encode())
        return read_entries(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpServers": {"a": {"command": "run", "args": ["x"]}}, "globalShortcut": ""}',
        '\ufeff{\r\n// Mine\r\n"servers": {"a": {"command": "run", "args": ["x",],},}, /* */}',
        '{"mcp": {"servers": {"a": {"type": "stdio", "command": "run", "args": ["x"]}}}}',
        '{"mcpServers": {}, "servers": {"a": {"command": "run x", "env": null, "timeout": 60}}}',
        '{"mcpServers": {"a": {"command": ["run", "x"], "autoApprove": ["${NOT_OURS}"]}}}',
    ],
)
def test_each_hosts_layout(read, text):
    assert [(each.name, each.server.command) for each in read(text)] == [("a", ["run", "x"])]


@pytest.mark.parametrize(
    ("table", "transport"),
    [
        *(
            ({"type": kind, "url": URL}, "http")
            for kind in ("http", "streamable-http", "streamableHttp")
        ),
        ({"transport": "streamable_http", "url": URL}, "http"),
        ({"transport": {"type": "SSE", "url": URL}}, "sse"),
        ({"httpUrl": URL}, "http"),
        ({"serverUrl": URL}, None),
        ({"url": URL, "command": "", "oauth": {"clientId": "x", "callbackPort": 1}}, None),
    ],
)
def test_each_spelling_of_a_remote_server(read, table, transport):
    [entry] = read(table)
    assert (entry.server.url, entry.server.transport) == (URL, transport)


def test_comments_and_commas_in_a_string_stay(read):
    args = ["https://a.test//b", "/* x */", "[1,]", 'say ",}" // \\', "\N{GRINNING FACE}"]
    written = ', /* " */ '.join(map(json.dumps, args))
    text = '{"servers": {"a": {"command": "run", "args": [' + written + ', // "last\n]}}}'
    assert read(text)[0].server.command == ["run", *args]


@pytest.mark.parametrize(
    "value", ["[,]", "{,}", "[1,,]", '{"b":,}', "1/**/2", "1 /* open", '"open', "'b'"]
)
def test_bad_json_is_found_on_its_line_after_comments(read, value):
    with pytest.raises(SetupError, match="line 4: not valid JSON"):
        read('{ // one\n/* two\nthree */\n"a": ' + value + "}")


@pytest.mark.parametrize("text", ['{"servers": {"\\ud800": {}}}', "[" * 100_000], ids=len)
def test_json_that_cannot_be_used_is_refused(read, text):
    with pytest.raises(SetupError, match="not valid JSON"):
        read(text)


def test_variables_paths_and_the_env_file(read, tmp_path):
    lines = [
        "# A=0",
        "export A=1",
        "B = 'x # y' # z",
        'C="1\\n2"',
        "D=a#b c # d",
        "E=",
        "F=file",
        "G= # none",
    ]
    (tmp_path / ".env").write_text("\r\n".join(lines))
    table = {
        "command": "${workspaceFolder}${/}run",
        "args": ["${GIVEN}", "${env:GIVEN}", "${NOT_GIVEN:-8}", 9, True],
        "cwd": "sub",
        "envFile": ".env",
        "env": {"F": 1, "H": None},
    }
    [entry] = read(table, ".vscode/mcp.json")
    assert entry.server.command == [str(tmp_path / "run"), "7", "7", "8", "9", "true"]
    assert entry.server.cwd == tmp_path / "sub"
    assert entry.server.env == {
        "A": "1",
        "B": "x # y",
        "C": "1\n2",
        "D": "a#b c",
        "E": "",
        "F": "1",
        "G": "",
    }


def test_a_programs_path_may_have_spaces(read, tmp_path):
    (program := tmp_path / "my server").symlink_to(sys.executable)
    assert read({"command": str(program)})[0].server.command == [str(program)]


def test_our_own_keys(read):
    ours = {"prefix": "", "include": "get_*", "exclude": ["get_x"], "rename": {"a.b": "c"}}
    ours |= {"priority": -1, "stateful": "true", "maxInstances": "${GIVEN}", "idleTimeout": "2m"}
    [entry] = read({"command": "run", **ours})
    expected = ("", ("get_*",), ("get_x",), {"a.b": "c"}, -1, True, 7, 120)
    assert entry == ServerEntry("a", entry.origin, entry.server, *expected)


@pytest.mark.parametrize("spelling", ["7.0", "7e0", "0.7E1", "7.00"])
def test_a_whole_number_is_the_same_however_it_is_written(read, spelling):
    entry = '"command": "run", "priority": N, "maxInstances": N'
    text = '{"mcpServers": {"a": {' + entry + ', "idleTimeout": N}}}'
    [found] = read(text.replace("N", spelling))
    assert [found] == read(text.replace("N", "7"))
    assert found.priority == 7


def test_a_number_reaches_a_program_as_it_is_written(read):
    entry = '{"command": "run", "args": [7, 3.10, true], "env": {"A": 0.12345678901234567890}}'
    [found] = read('{"mcpServers": {"a": ' + entry + "}}")
    assert found.server.command == ["run", "7", "3.10", "true"]
    assert found.server.env == {"A": "0.12345678901234567890"}


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ({"command": "run", "args": [1.0]}, "args"),
        ({"command": "run", "env": {"A": 2.0}}, "env.A"),
        ({"url": "https://example.com", "headers": {"Version": 2.0}}, "headers.Version"),
    ],
)
def test_a_whole_number_that_may_be_a_version_is_not_guessed_at(read, entry, key):
    [found] = read(entry)
    assert f"key {key!r}" in found.problem and "Put it in quotes" in found.problem


@pytest.mark.parametrize("off", [{"disabled": True}, {"enabled": False}, {"disabled": "true"}])
def test_a_disabled_entry_is_not_even_read(read, off):
    assert read({"command": "${NOT_GIVEN}", **off}) == []


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"command": "run", "args": ["hush", "${NOT_GIVEN}"]}, "NOT_GIVEN is not set"),
        ({"url": URL, "headers": {"A": "hush ${input:key}"}}, "${input:key}, which VS Code"),
        ({"comand": "run", "args": ["hush"]}, "no command. Its keys are: comand, args"),
        ({"command": "run", "args": "hush"}, "key 'args'"),
        ({"command": "run 'hush"}, "key 'command'"),
        ({"command": "run", "envFile": "none.env"}, "none.env"),
        ({"type": "htp", "url": URL}, "Did you mean 'http'"),
        ({"url": "example.com/?key=hush"}, "url must be a URL"),
        ({"url": "http://me:hush"}, "url must be a URL"),
        ({"url": URL, "headers": {"A": "hush\nhush"}}, "header 'A'"),
        ({"url": URL, "headers": {"A: hush": ""}}, "each header"),
        ({"url": URL, "oauth": {"client_id": "x", "client_secret": "hush"}}, "`issuer`"),
        ({"command": "run", "rename": {"a": "b.c"}}, "rename must be"),
        ({"command": "run", "rename": {"a": "c", "b": "c"}}, "distinct"),
        ({"command": "run", "priority": 1.5}, "priority must be"),
        ({"command": "run", "idleTimeout": "soon"}, "idleTimeout must be"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(read, table, words):
    [broken] = read(table)
    assert broken.name == "a"
    problem = broken.problem
    assert "server 'a'" in problem and words in problem and "hush" not in problem


def test_a_repeated_name_is_reported(read):
    broken, entry = read('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}')
    assert "more than once" in broken.problem and entry.server.command == ["y"]


@pytest.mark.parametrize(("text", "words"), [('{\n"a": 1\n"b"}', "line 3"), ('{"a": 1}', "'a'")])
def test_a_file_that_cannot_be_used_stops_the_worker(read, text, words):
    with pytest.raises(SetupError, match=words):
        read(text)


@pytest.mark.parametrize(
    ("line", "is_toolbus"),
    [
        ("/opt/bin/toolbus bridge --stdio", True),
        ("uvx toolbus@0.1 bridge --stdio", True),
        ("python -m toolbus_cli bridge --stdio", True),
        ("mcp-server-git --repository /src/toolbus", False),
    ],
)
def test_toolbus_itself_is_skipped(read, caplog, line, is_toolbus):
    command, *args = line.split()
    assert (read({"command": command, "args": args}) == []) == is_toolbus
    assert ("toolbus itself" in caplog.text) == is_toolbus
