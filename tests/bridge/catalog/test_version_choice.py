"""Which version a call gets, decided without a broker."""

import pytest

from toolbus.config.config_file import Config
from toolbus.model.catalog import Definition
from toolbus.model.policy import Policy
from toolbus_bridge.catalog.guards import Guards
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.version_choice import check_version, choose, preferred_first
from toolbus_bridge.model.refusal import RefusedError


def version(number, **policy):
    listing = {"name": "add", "inputSchema": {"type": "object"}}
    definition = Definition(name="add", version=number, listing=listing, policy=Policy(**policy))
    return CatalogEntry(definition, Guards(Config()))


REMOVED = version("0.9.0", removed=0.0)
OLD = version("1.0.0", deprecated=True)
STABLE, NEWEST, PREVIEW = version("1.4.0"), version("1.5.0"), version("2.0.0-rc.1")
SUNSET = version("3.0.0", sunset=0.0)
LISTED = [OLD, STABLE, NEWEST, PREVIEW, SUNSET]


@pytest.mark.parametrize(
    ("ranges", "live", "chosen"),
    [
        ((), LISTED, NEWEST),
        ((), [STABLE, PREVIEW], STABLE),
        ((), [PREVIEW, SUNSET], NEWEST),
        ((">=1", "< 1.5"), LISTED, STABLE),
        (("^1",), [OLD], OLD),
        ((">=2.0.0-rc.1",), LISTED, PREVIEW),
        (("^3",), LISTED, SUNSET),
        (("^4",), LISTED, None),
    ],
)
def test_the_choice(ranges, live, chosen):
    def is_live(link):
        return any(each.link is link for each in live)

    assert choose(preferred_first(LISTED, is_live), ranges, is_live) is chosen


def checked(tool, *ranges):
    """The refusal, if any, and the retiring versions that were asked for."""
    retiring, refusal = [], None
    try:
        check_version(tool, ranges, LISTED, [REMOVED, *LISTED], retiring.append)
    except RefusedError as error:
        refusal = error
    return refusal, [link.version for link in retiring]


def test_a_deprecated_version_runs_and_is_noted():
    assert checked(STABLE, "^1") == (None, [])
    assert checked(OLD) == (None, ["1.0.0"])


@pytest.mark.parametrize(
    ("tool", "ranges", "asked"), [(SUNSET, [], SUNSET), (OLD, ["<1"], REMOVED)]
)
def test_a_retired_version_is_refused_and_noted(tool, ranges, asked):
    refusal, noted = checked(tool, *ranges)
    assert (str(refusal), noted) == (f"{asked.version} is retired", [asked.link.version])


def test_a_range_that_nothing_was_ever_in_names_the_versions_that_run():
    refusal, noted = checked(NEWEST, "^4")
    assert str(refusal) == "has no version in ^4 (it has 1.0.0, 1.4.0, 1.5.0, 2.0.0-rc.1)"
    assert not noted
