"""Random models agree with a direct search, or are refused by a documented rule.

`python tests/test_random_models.py 5000` runs more of them, and counts the refusals.
"""

import sys
from collections import Counter
from pathlib import Path

import pytest
from oracle.cases import check

import lropt_dsl as lr

RULES = " ".join((Path(__file__).parent.parent / "docs/rules.md").read_text().split())


def outcome(seed):
    try:
        check(seed)
    except lr.RobustRuleError as error:
        rule = " ".join(error.reason.split()[:6]).rstrip(",.")
        assert rule in RULES, rule
        return rule
    return "agreed"


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_models(first):
    assert Counter(map(outcome, range(first, first + 50)))["agreed"] >= 30


@pytest.mark.parametrize("seed", [292, 2021, 4502, 4759])
def test_models_that_are_hard_for_the_solver_or_the_search(seed):
    assert outcome(seed) == "agreed"


if __name__ == "__main__":
    for name, count in Counter(map(outcome, range(int(sys.argv[1])))).most_common():
        print(f"{count:6}  {name}")
