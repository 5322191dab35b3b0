"""What moves a prediction's score."""

import numpy as np
import pytest

from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.policy import Policy
from insightseg_core.learning.risk import detector_risk, pixel_risk
from insightseg_core.models.outlines import Outline
from tests.support.fakes import GREEN, RED, picture, region

WEEDS, PLACES = Policy(("Weed",)), [(10, 10, 34, 40), (50, 50, 74, 80), (90, 10, 114, 40)]


def weeds(seed, count=3):
    return picture(*((GREEN, place) for place in PLACES[:count]), seed=seed)


def teach(engine, memory, counts):
    for seed, count in enumerate(counts):
        regions = tuple(region("Weed", place) for place in PLACES[:count])
        engine.learn(Submission(Origin(str(seed), seed), weeds(seed, count), WEEDS, regions), memory)


def test_finding_nothing_of_an_untaught_label_scores_below_a_usable_prediction(engine, memory):
    untaught = engine.predict(weeds(9), WEEDS, memory)
    teach(engine, memory, [3] * 4)
    taught = engine.predict(weeds(9), WEEDS, memory)
    assert (len(untaught.regions), len(taught.regions)) == (0, 3)
    assert untaught.score < 0.02 and taught.score > 0.2


def test_finding_nothing_scores_well_where_the_team_often_found_nothing(engine, memory):
    teach(engine, memory, [3, 0] * 3)
    assert engine.predict(weeds(9, 0), WEEDS, memory).score > 0.9


def test_the_engine_calibrates_on_live_episodes(engine, memory):
    people, box = Policy(("Person",)), PLACES[0]
    first = engine.predict(picture((RED, box)), people, memory)
    for seed in range(6):
        shown = picture((RED, box), seed=seed)
        served = engine.predict(shown, people, memory)
        engine.learn(Submission(Origin(str(seed), seed), shown, people, served.regions, served), memory)
    later = engine.predict(picture((RED, box), seed=9), people, memory)
    assert first.score == pytest.approx(1 / (1 + first.risk))
    assert later.score > 1 / (1 + later.risk)


def test_an_unsure_part_of_an_outline_adds_risk():
    sure = np.full((60, 60), 8, np.float32)
    edge, part = sure.copy(), sure.copy()
    edge[0], edge[-1], part[20:30, 20:32] = 0.2, 0.2, 0.2  # the same area, as lines and as a solid part
    risks = [detector_risk(0, [Outline((200, 200), (20, 30, 80, 90), logits)]) for logits in (sure, edge, part)]
    assert 0 == risks[0] < risks[1] < risks[2]


@pytest.mark.parametrize(
    ("target", "chance", "risky"), [(0, 10, False), (0, 120, True), (1, 140, True), (1, 250, False)]
)
def test_pixels_near_even_odds_add_risk(target, chance, risky):
    assert bool(pixel_risk(np.full((4, 4), target, np.uint16), np.full((4, 4), chance, np.uint8))) is risky
