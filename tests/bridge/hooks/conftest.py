import re

import pytest

from tests.rig.setups.hooked import Hooked


@pytest.fixture(scope="module")
async def hooked(module_rig):
    return await Hooked.on(module_rig)


@pytest.fixture
def tag(request):
    """Names this test's calls, and the files that steer them."""
    return re.sub(r"\W", "_", request.node.name)
