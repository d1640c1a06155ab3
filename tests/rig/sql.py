"""The built-in SQL tools, for tests on either database."""

import json

from toolbus.config.config_file import Config
from toolbus_workers import builtin
from toolbus_workers.sources.python.toolset import tools_of

TOKEN = "a-token-for-the-sql-tests"
APPROVED = f'[callers.test]\ntokens = ["{TOKEN}"]\ngrants = ["sql_execute"]\n'


def load(folder, family="sql", **settings):
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    (path := folder / "toolbus.toml").write_text("\n".join([f"[builtin.{family}]", *lines]))
    (toolset,) = builtin.toolsets(Config.load(path))
    return toolset


class Tools:
    """The functions themselves, without a bus: `query`, `schema` and `execute`."""

    family = "sql"

    def __init__(self, folder, **settings):
        for tool in tools_of(load(folder, self.family, **settings)):
            setattr(self, tool.name.removeprefix(f"{self.family}_"), tool._signature.function)
