"""How an owner's budget is put into words."""

import pytest

from wattveil_accounting.owner_budget import ALL_DAYS, OwnerBudget
from wattveil_edge.engine.budget import such_studies
from wattveil_edge.views.budget import describe_budget


@pytest.mark.parametrize(("count", "shown"), [(0.98, "0.9"), (1 - 1e-12, "1.0"), (3.26, "3.2")])
def test_the_studies_that_are_left_are_never_rounded_up(count, shown):
    assert such_studies(count) == f"{shown} such studies"


def test_a_total_too_large_to_give_in_epsilon_promises_nothing():
    described = describe_budget(OwnerBudget("household", 1e-5, 1.0, 1.0, ((ALL_DAYS, 5e5),)))
    assert described.epsilon_spent is None and described.spent_in_words is None
