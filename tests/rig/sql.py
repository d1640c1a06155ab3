"""The built-in SQL tools, for tests on either database."""

import json

from toolbus.config.config_file import Config
from toolbus_workers import builtin
from toolbus_workers.sources.python.toolset import tools_of

TOKEN = "a-token-for-the-sql-tests"
APPROVED = f'[callers.test]\ntokens = ["{TOKEN}"]\ngrants = ["sql_execute"]\n'


def load(folder, **settings):
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    (path := folder / "toolbus.toml").write_text("\n".join(["[builtin.sql]", *lines]))
    (toolset,) = builtin.toolsets(Config.load(path))
    return toolset


class Tools:
    """The functions themselves, without a bus: `query`, `schema` and `execute`."""

    def __init__(self, folder, **settings):
        for tool in tools_of(load(folder, **settings)):
            setattr(self, tool.name.removeprefix("sql_"), tool._signature.function)
