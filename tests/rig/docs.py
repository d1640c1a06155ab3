"""The examples in the docs, for tests to run."""

import re

from tests.rig import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
