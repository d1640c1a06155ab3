"""A config with every built-in family that needs no extra. Loading it connects to nothing."""

ALL_FAMILIES = """
[builtin]
files = { roots = ["data"] }
sql = { url = "sqlite:///empty.db", writable = true }
search = { searxng_url = "https://search.invalid", folder = "data" }
code = {}
web = {}

[builtin.notify]
smtp_host = "mail.invalid"
sender = "bot@example.com"
recipients = ["@example.com"]
channels = { ops = "https://chat.invalid/hook" }
"""


def write_all_families(folder):
    (folder / "data").mkdir()
    (folder / "empty.db").touch()
    (config := folder / "toolbus.toml").write_text(ALL_FAMILIES)
    return config
