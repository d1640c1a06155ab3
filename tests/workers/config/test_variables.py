"""A variable is filled in or named as missing, and a password stays as it is."""

import pytest

from toolbus_workers.config.servers_file import read_entries

URL = "https://example.com/mcp"
PLAIN, GEMINI = "mcp.json", "project/.gemini/settings.json"
COPILOT, DESKTOP = "home/.copilot/mcp-config.json", "claude_desktop_config.json"


@pytest.fixture
def read(write, monkeypatch):
    monkeypatch.setenv("TOKEN", "7")
    monkeypatch.setenv("ODD", "${TOKEN} $TOKEN {env:TOKEN}")
    write("key.txt", "from-$TOKEN-file\n")
    write("home/key.txt", "home\n")

    def read(name, table, key="mcpServers"):
        [entry] = read_entries(write(name, {key: {"a": table}}))
        return entry

    return read


@pytest.mark.parametrize(
    ("name", "written", "meant"),
    [
        (PLAIN, "$TOKEN", "7"),
        (PLAIN, "Bearer $TOKEN", "Bearer 7"),
        (PLAIN, "Bearer %TOKEN%", "Bearer 7"),
        (PLAIN, "a{env:TOKEN}b${env:TOKEN}", "a7b7"),
        (PLAIN, "{file:key.txt}", "from-$TOKEN-file"),
        (PLAIN, "Bearer ${file:~/key.txt}", "Bearer home"),
        (PLAIN, "${TOKEN:-${UNSET}} ${UNSET:-${TOKEN}}", "7 7"),
        (PLAIN, "${UNSET:-$TOKEN}", "$TOKEN"),
        (PLAIN, "$ODD", "${TOKEN} $TOKEN {env:TOKEN}"),
        (GEMINI, "x:$TOKEN@y", "x:7@y"),
        (GEMINI, "x${ODD}", "x${TOKEN} $TOKEN {env:TOKEN}"),
        (GEMINI, r"pa\$sword", "pa$sword"),
        (GEMINI, "${UNSET:-$TOKEN}", "$TOKEN"),
        (GEMINI, "a$$1$", "a$$1$"),
        (COPILOT, "x:$TOKEN@y", "x:7@y"),
        *(
            (PLAIN, password, password)
            for password in ("$ecret", "pa$$word", "x:$TOKEN@y", r"a\$b", "$2b$12$AB", "a%2F%AB%")
        ),
    ],
)
def test_a_value_in_env_or_headers(read, name, written, meant):
    assert read(name, {"command": "run", "env": {"A": written}}).server.env == {"A": meant}
    assert read(name, {"url": URL, "headers": {"A": written}}).server.headers == {"A": meant}


@pytest.mark.parametrize(
    ("name", "written", "words"),
    [
        (PLAIN, "$HUSH", "not set"),
        (PLAIN, "Bearer %HUSH%", "not set"),
        (GEMINI, "pa$hush", "${UNSET:-text}"),
        (PLAIN, "hush {env:UNSET}", "UNSET is not set"),
        (PLAIN, "hush {file:none.txt}", "none.txt"),
        (PLAIN, "hush ${input:1-key}", "VS Code"),
        (PLAIN, "${command:hush}", "only its host"),
        (PLAIN, "${{ secrets.hush }}", "only its host"),
        (PLAIN, "Bearer $(cat hush)", "runs no $(command)"),
    ],
)
def test_what_cannot_be_filled_in_names_its_key_and_no_secret(read, name, written, words):
    problem = read(name, {"url": URL, "headers": {"X-Key": written}}).problem
    assert "'headers.X-Key'" in problem and words in problem and "hush" not in problem.lower()


def test_a_variable_that_stays_as_it_is_gets_a_warning(read, caplog):
    read(PLAIN, {"command": "run", "env": {"A": "x:$TOKEN@y", "B": "pa$sword"}})
    assert "'env.A'" in caplog.text and "env.B" not in caplog.text


def test_gemini_fills_in_every_key(read):
    assert read(GEMINI, {"httpUrl": f"{URL}?$top=$TOKEN"}).server.url == f"{URL}?$top=7"
    table = {"command": "run", "args": ["--key=$TOKEN", "$1"]}
    assert read(GEMINI, table).server.command == ["run", "--key=7", "$1"]
    assert read(PLAIN, table).server.command == ["run", "--key=$TOKEN", "$1"]
    assert "key 'args'" in read(GEMINI, {"command": "run", "args": ["$UNSET"]}).problem


@pytest.mark.parametrize(
    ("name", "variable", "meant"),
    [(PLAIN, "KEY", "A:${KEY}"), (PLAIN, "TOKEN", "A:7"), (DESKTOP, "TOKEN", "A:${TOKEN}")],
)
def test_a_program_may_fill_in_its_own_variable(read, name, variable, meant):
    table = {"command": "mcp-remote", "args": [f"A:${{{variable}}}"], "env": {variable: "own"}}
    assert read(name, table).server.command == ["mcp-remote", meant]


def test_a_script_is_left_to_its_shell_if_the_host_leaves_it(read):
    script = '. ./.env && exec run "${UNSET}" ${TOKEN:-x} '
    command = ["/bin/bash", "-lc", script + "{env:TOKEN}", "${TOKEN}"]
    found = read("opencode.json", {"type": "local", "command": command}, "mcp")
    assert found.server.command == ["/bin/bash", "-lc", script + "7", "7"]
    assert "UNSET is not set" in read(PLAIN, {"command": command}).problem
