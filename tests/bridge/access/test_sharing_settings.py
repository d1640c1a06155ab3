"""How `share`, `priority` and `budget`, on a caller and on its roles, combine."""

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
daily = { budget = "20/day" }
hourly = { budget = "1.5/h" }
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


@pytest.mark.parametrize(
    ("settings", "budget"),
    [
        ('roles = ["plain"]', None),
        ('roles = ["plain", "daily", "hourly"]', (1.5, 3600)),
        ('roles = ["hourly"]\nbudget = "2 per 7 days"', (2, 7 * 86400)),
        ('roles = ["hourly"]\nbudget = "20/week"', (20, 7 * 86400)),
    ],
)
def test_a_callers_own_budget_wins_and_else_the_most_generous_of_its_roles(settings, budget):
    assert rules_with(settings).caller("ann").budget == budget


@pytest.mark.parametrize(
    ("value", "said"),
    [
        *((each, 'an amount for a period.*"500/30d"') for each in ("20", '"$20/day"', '"1,5/h"')),
        ('"0/day"', "an amount above 0"),
        ('"20/month"', 'for a period in .*for a month, write "500/30d"'),
        ('"9/31d"', "for a period of 1s to 30d"),
        ('"9/5weeks"', "for a period of 1s to 30d"),
    ],
)
def test_a_budget_is_an_amount_for_a_period(value, said):
    with pytest.raises(SetupError, match=f"budget must be {said}"):
        rules_with(f"budget = {value}")
