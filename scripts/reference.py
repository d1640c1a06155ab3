"""Bring the reference tables of the docs up to date with the code: `make docs`.

A page marks each part that this script writes with `<!-- generated: NAME -->` and `<!-- end -->`.
In a table, the code decides which rows there are, and fills the cells that it has facts for. The
other cells are written by hand in the page, and are kept. A new row gets TODO in them.
"""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import click
import msgspec

from toolbus.config.config_file import Config
from toolbus.config.policies import TOOL_KEYS
from toolbus.model import policy
from toolbus.model.errors import Kind, SetupError
from toolbus.model.policy import rate_text
from toolbus_bridge.calls import path as bridge_path
from toolbus_cli.commands import main
from toolbus_workers.lint import parameter_rules, tool_rules
from toolbus_workers.runtime import serving

DOCS = Path(__file__).resolve().parent.parent / "docs"
GENERATED = re.compile(r"(?<=<!-- generated: )(\S+) -->\n(.*?)(?=<!-- end -->)", re.DOTALL)
SHARED_BY = 5
"""An option that this many commands take is described once, ahead of the commands."""

Rows = dict[str, dict[str, str]]
"""For each name in a table's first column, the cells that the code knows, by their heading."""


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |\n"


def refreshed_table(table: str, rows: Rows) -> str:
    """Rows stay in the order of the page, and new ones come last."""
    headings, _, *body = (text.strip("| ").split(" | ") for text in table.splitlines())
    written = {cells[0].strip("`"): dict(zip(headings, cells, strict=True)) for cells in body}
    text = line(*headings) + "|---" * len(headings) + "|\n"
    for name in written | rows:
        if name in rows:
            cells = written.get(name, {}) | rows[name]
            text += line(f"`{name}`", *(cells.get(each, "TODO") for each in headings[1:]))
    return text


def refusal(section: str, key: str, value: object) -> str:
    """What toolbus says about this value in toolbus.toml, or "" if it takes the value."""
    try:
        if section == "tools":
            Config(sections={section: {"any": {key: value}}}).policies()
        else:
            getattr(Config(sections={section: {key: value}}), section)()
    except SetupError as error:
        return str(error)
    return ""


def setting(section: str, key: str, default: object) -> dict[str, str]:
    """A key's range is taken from the message for a bad value, so the two always agree."""
    cells = {}
    if expected := re.search(r"must be (.*), not None", refusal(section, key, None)):
        takes = re.sub(r' such as "30s" or "5m",', "", expected[1])
        is_list = not refusal(section, key, []) and "list" not in takes
        cells["Takes"] = f"{takes}, or a list of them" if is_list else takes
    # An empty default can stand for "none" or for "it depends", so the page says which.
    if default not in (None, "", ()):
        cells["Default"] = f"`{as_toml(default, cells['Takes'])}`"
    return cells


def as_toml(value: object, takes: str) -> str:
    if not isinstance(value, float):
        return msgspec.json.encode(value).decode()
    if takes.startswith("a rate"):
        return f'"{rate_text(value)}"'
    for unit, seconds in (("d", 86400), ("h", 3600), ("m", 60)):
        if value > seconds and value % seconds == 0:
            return f'"{value / seconds:g}{unit}"'
    return f'"{value:g}s"'


def tool_settings() -> Rows:
    defaults = msgspec.structs.asdict(policy.Policy())
    return {key: setting("tools", key, defaults.get(key)) for key in TOOL_KEYS}


def section_settings(section: str) -> Rows:
    defaults = dataclasses.asdict(getattr(Config(), section)())
    return {key: setting(section, key, default) for key, default in defaults.items()}


def lint_rules() -> Rows:
    rules = (*tool_rules.RULES, *parameter_rules.RULES)
    return {rule.id: {"Level": rule.level} for rule in rules}


def contexts(parent: click.Context) -> Iterator[click.Context]:
    """A context for each command below `parent`, in the order of `--help`."""
    for name, command in getattr(parent.command, "commands", {}).items():
        context = click.Context(command, parent, name)
        yield context
        yield from contexts(context)


def options(context: click.Context) -> list[tuple[str, str]]:
    given = (
        each
        for each in context.command.params
        if isinstance(each, click.Option) and not each.hidden
    )
    records = (each.get_help_record(context) for each in given)
    return [record for record in records if record]


def option_table(records: list[tuple[str, str]]) -> str:
    rows = (line(f"`{flag}`".replace("|", r"\|"), " ".join(text.split())) for flag, text in records)
    return f"| Option | Meaning |\n|---|---|\n{''.join(rows)}"


def commands() -> str:
    everything = list(contexts(click.Context(main, info_name="toolbus")))
    taken = [record for context in everything for record in options(context)]
    shared = [record for record in dict.fromkeys(taken) if taken.count(record) >= SHARED_BY]
    parts = ["## Shared options", option_table(shared)]
    for context in everything:
        command, path = context.command, context.command_path
        parts.append(f"{'#' * len(path.split())} {path}")
        parts.append(f"`{' '.join([path, *command.collect_usage_pieces(context)])}`")
        parts.append(inspect.cleandoc(command.help))
        if own := [record for record in options(context) if record not in shared]:
            parts.append(option_table(own))
        if flags := [f"`{each[0].split()[0]}`" for each in options(context) if each in shared]:
            parts.append(f"[Shared options](#shared-options): {', '.join(flags)}.")
    return "\n\n".join(part.rstrip() for part in parts) + "\n"


def steps(module: ModuleType) -> str:
    """The entries of a module's STEPS, each with its comment."""
    listed = re.findall(r"^    (\w+),  # (.*)", inspect.getsource(module), re.MULTILINE)
    assert [name for name, _ in listed] == [step.__name__ for step in module.STEPS]
    rows = (line(f"`{name}`", comment) for name, comment in listed)
    return f"| Step | What it sees to |\n|---|---|\n{''.join(rows)}"


TABLES: dict[str, Callable[[], Rows]] = {
    "tool-settings": tool_settings,
    "bus-settings": lambda: section_settings("bus"),
    "bridge-settings": lambda: section_settings("bridge"),
    "lint-rules": lint_rules,
    "error-kinds": lambda: {kind.value: {} for kind in Kind},
}
TEXTS: dict[str, Callable[[], str]] = {
    "commands": commands,
    "bridge-steps": lambda: steps(bridge_path),
    "worker-steps": lambda: steps(serving),
}


def refreshed(page: str) -> str:
    def refresh(part: re.Match[str]) -> str:
        name, old = part[1], part[2].strip()
        new = TEXTS[name]() if name in TEXTS else refreshed_table(old, TABLES[name]())
        return f"{name} -->\n\n{new}\n"

    return GENERATED.sub(refresh, page)


if __name__ == "__main__":
    for file in sorted(DOCS.rglob("*.md")):
        if (text := refreshed(file.read_text())) != file.read_text():
            file.write_text(text)
            print(f"Updated {file.relative_to(DOCS.parent)}")
