"""Which tools may have `cache` and `cache_shared`."""

import pytest

from toolbus.broker.cipher import Cipher
from toolbus.config.policies import Policies, read_layer
from toolbus.model import codec
from toolbus.model.catalog import Provider
from toolbus.model.errors import SetupError
from toolbus_workers import Toolset
from toolbus_workers.model.adapting.adapted_tool import adapt
from toolbus_workers.model.source import define
from toolbus_workers.sources.python.toolset import tools_of

SHARED = {"read_only": True, "cache": "5m", "cache_shared": True}


def defined(declared, tables=None, blind=str, is_stateful=False):
    def look(pin: str = "") -> str: ...

    (tools := Toolset()).tool(**declared)(look)
    [tool] = tools_of(tools)
    tool.provider = Provider(is_stateful=is_stateful)
    policies = Policies(tools={name: read_layer(e, name) for name, e in (tables or {}).items()})
    return define(adapt(tool, policies), policies, blind=blind)


@pytest.mark.parametrize(
    ("declared", "tables", "said"),
    [
        ({"cache": "5m"}, {}, "cannot have cache, because it is not read-only. If it changes"),
        ({"idempotent": True}, {"look": {"cache": "5m"}}, "is not read-only"),
        ({}, {"*": {"cache": "1m"}, "look@*": {"cache": "5m"}}, "is not read-only"),
        (SHARED, {"*": {"idempotent": False}}, "is not read-only"),
        (SHARED | {"credentials": ["crm"]}, {}, "because it uses each caller's own credentials"),
        ({"read_only": True, "cache_shared": True}, {}, "cache_shared, which needs a time"),
        ({"read_only": True, "cache": "13h"}, {}, "from 0s to 12h"),
    ],
)
def test_a_setting_that_names_the_tool_is_refused(declared, tables, said):
    with pytest.raises(SetupError, match=said):
        defined(declared, tables)


def test_a_tool_with_state_for_each_caller_cannot_share():
    with pytest.raises(SetupError, match="because it keeps each caller's state"):
        defined(SHARED, is_stateful=True)


def test_a_glob_gives_each_tool_what_it_can_have():
    everywhere = {"l*": {"cache": "1m", "cache_shared": True}}
    found = [
        (each.policy.cache, each.policy.cache_shared, bool(each.caching))
        for declared in ({}, {"read_only": True, "credentials": ["crm"]}, {"read_only": True})
        if (each := defined(declared, everywhere))
    ]
    assert found == [(0, False, False), (60, False, True), (60, True, True)]
    assert not defined(SHARED, {"*": {"cache": 0}}).caching


def test_a_fixed_value_changes_the_definition_but_cannot_be_guessed_from_it():
    def with_pin(pin, key):
        return defined(SHARED, {"look": {"fixed": {"pin": pin}}}, Cipher([key * 32]).blind)

    ours = with_pin("4711", b"k")
    assert ours == with_pin("4711", b"k") and b'"4711"' not in codec.encode(ours)
    assert ours.caching not in (with_pin("4712", b"k").caching, with_pin("4711", b"x").caching)
