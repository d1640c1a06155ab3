"""What ends a periodic loop."""

import pytest

from toolbus.concurrency.background import every


async def test_only_an_error_that_is_not_ignored_ends_the_loop():
    errors = [ValueError(), None, KeyError()]

    async def act():
        if error := errors.pop():
            raise error

    with pytest.raises(ValueError):
        await every(0.001, act, KeyError, jitter=0.5)
