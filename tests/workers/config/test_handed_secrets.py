"""What a mounted server is handed is masked in what it writes, unless it is plainly no secret."""

import json

import pytest

from toolbus_workers.config.servers_file import read_entries
from toolbus_workers.sources.mcp.client.known_secrets import KnownSecrets

KEY = "zq0Xw81Lm4Tt7Rb2Vc9Hy5"


@pytest.fixture
def hidden(tmp_path, monkeypatch):
    monkeypatch.setenv("CRM", KEY)
    (tmp_path / "crm.env").write_text(f"ANY={KEY}")
    (tmp_path / "crm.txt").write_text(KEY)

    def hidden(entry, text):
        entry = entry if "url" in entry else {"command": "crm-server"} | entry
        (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"crm": entry}}))
        (known := KnownSecrets()).for_good(read_entries(path)[0].secrets)
        return known.hidden(text)

    return hidden


@pytest.mark.parametrize(
    "entry",
    [
        {"env": {"CRM_KEY": "${CRM}"}},
        {"env": {"STRIPE": KEY}},
        {"env": {"STRIPE_USER": KEY}},
        {"env": {"HOOK": f"https://example.com/services/{KEY}"}},
        {"env": {"DB": f"postgres://ann:{KEY}@db/shop"}},
        {"envFile": "crm.env"},
        {"args": ["--with=${CRM}"]},
        {"args": ["{file:crm.txt}"]},
        {"args": ["--api-key", KEY]},
        {"url": "https://example.com/${CRM}/mcp"},
        {"url": "https://example.com/mcp", "headers": {"X-Crm": KEY}},
    ],
)
def test_a_value_is_masked_whatever_its_name(hidden, entry):
    said = "https://example.com/services refused"
    assert hidden(entry, f"{said} {KEY}.") == f"{said} ***."


def test_ordinary_values_stay_readable(hidden, tmp_path):
    env = {
        "RETRIES": "1",
        "VERBOSITY": "debug",
        "STAGE": "production",
        "AWS_REGION": "eu-central-1",
        "API": "https://api.example.com/v2/customers",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "crm.txt"),
        "STORE": str(tmp_path / "not" / "yet.db"),
        "PATH": "/usr/bin:/bin",
    }
    said = " ".join(env.values())
    assert hidden({"env": env, "args": ["${workspaceFolder}"]}, said) == said
