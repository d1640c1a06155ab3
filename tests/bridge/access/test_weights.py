"""How `share` and `priority`, on a caller and on its roles, come to one weight."""

import tomllib

import pytest

from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_bridge.access.rules import Rules

ROLES = """
[roles]
plain = {}
batch = { priority = "low" }
urgent = { priority = "High" }
large = { share = 3 }
small = { share = "0.5" }
"""


def rules_with(settings):
    return Rules(Config(sections=tomllib.loads(f'{ROLES}[callers.ann]\ntokens = "a"\n{settings}')))


@pytest.mark.parametrize(
    ("settings", "weight"),
    [
        ("", 1),
        ('share = 2\npriority = "high"', 20),
        ('roles = ["plain", "batch"]', 0.1),
        ('roles = ["plain", "small"]', 0.5),
        ('roles = ["batch", "urgent", "small", "large"]', 30),
        ('roles = ["urgent", "large"]\npriority = "normal"', 3),
        ('roles = ["urgent", "large"]\nshare = 1', 10),
    ],
)
def test_a_callers_own_value_wins_and_else_the_greatest_of_its_roles(settings, weight):
    assert rules_with(settings).caller("ann").weight == pytest.approx(weight)


def test_the_roles_that_a_token_claims_count():
    assert rules_with("").caller("from a JWT", ["large", "batch"]).weight == pytest.approx(0.3)


@pytest.mark.parametrize("value", ["0", "-1", "1001", "nan", "inf", "true", '"50%"'])
def test_a_share_is_a_positive_number(value):
    with pytest.raises(SetupError, match=r"callers.ann.*share must be a number from 0.01 to 1000"):
        rules_with(f"share = {value}")


def test_a_priority_has_one_of_three_names():
    with pytest.raises(SetupError, match='priority must be "high", "normal" or "low", not 1'):
        rules_with("priority = 1")
