"""The built-in tools for MongoDB, without a bus."""

from tests.rig.sql import Tools


class NoSQLTools(Tools):
    """The functions themselves: `query` and `schema`."""

    family = "nosql"
