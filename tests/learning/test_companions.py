from types import SimpleNamespace

import pytest

from insightseg_core.data.masks import Mask
from insightseg_core.learning.detector.companions import CompanionRule, fit_companions, observe_companion
from insightseg_core.learning.evidence import name_hash
from tests.learning.known import EDITED, episode

OWNER, BAG = Mask.from_box((100, 100), (10, 10, 50, 90)), Mask.from_box((100, 100), (30, 50, 60, 70))
TRUTHS = {"cut": OWNER - BAG, "added": OWNER | BAG, "left": OWNER}


@pytest.mark.parametrize(
    ("habits", "add"),
    [
        (["cut"] * 3, False),
        (["added"] * 3, True),
        (["left"] * 3, None),
        (["cut", "left"] * 3, None),
        (["cut"] * 40 + ["added"] * 24, True),
    ],
)
def test_a_rule_follows_the_teams_latest_consistent_habit(habits, add):
    causes = SimpleNamespace(behind=lambda _: EDITED)
    episodes = [
        episode(number, companions=observe_companion(OWNER, BAG, TRUTHS[habit], "handbag", 0, causes))
        for number, habit in enumerate(habits)
    ]
    expected = () if add is None else (CompanionRule(name_hash("handbag"), add, "taught"),)
    assert fit_companions(episodes, "Person") == expected
