"""A program that was written against a release keeps working in every later one."""

import pytest

from tests import surface


@pytest.fixture(scope="module")
async def current(module_rig):
    return await surface.current(module_rig)


def fail_for(lines, message):
    if lines:
        pytest.fail("\n  ".join([message, *sorted(lines)]), pytrace=False)


def test_nothing_public_is_removed_or_changed(current):
    fail_for(
        surface.recorded() - current,
        "This breaks the promise that a program written against a release keeps working. "
        "If users gain by it, give the upgrade step in CHANGELOG.md, and delete from surface.txt:",
    )


def test_all_that_is_public_is_recorded(current):
    fail_for(
        current - surface.recorded(),
        "These are new, and once released, programs will rely on them. If they are meant to be "
        "public, record them with `.venv/bin/python -m tests.surface`:",
    )


def test_the_listing_is_sorted():
    assert surface.LISTING.read_text().splitlines() == sorted(surface.recorded())
