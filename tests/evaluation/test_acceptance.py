from dataclasses import replace

import numpy as np
import pytest

from insightseg_core.data.episodes import Source
from insightseg_core.evaluation.acceptance import Checked, checked_images, find_limit, least_images
from insightseg_core.memory.steering import Steering
from insightseg_core.memory.track_record import calibrated
from tests.memory.conftest import database, memory  # noqa: F401
from tests.memory.making import added, make, region, teach


def clean(count):
    return [Checked(0.1, False)] * count


def test_five_percent_takes_59_right_images():
    assert least_images(0.05) == 59
    assert find_limit([], 0.05) is find_limit(clean(58), 0.05) is None
    assert find_limit(clean(59), 0.05).bound == pytest.approx(1 - 0.05 ** (1 / 59))
    assert find_limit([Checked(0.1, True), *clean(59)], 0.05) is None


def test_the_limit_leaves_out_the_doubtful_images():
    limit = find_limit([Checked(2, True), Checked(0.1, False)] * 150, 0.05)
    assert (limit.risk, limit.images, limit.wrong) == (0.1, 150, 0)


def test_a_turn_for_the_worse_is_not_hidden_by_a_long_good_record():
    bad = [Checked(0.1, True)] * 5
    assert find_limit([*bad, *clean(500)], 0.05)
    assert find_limit([*clean(500), *bad], 0.05) is None


@pytest.mark.parametrize(("floor", "slope", "least_found"), [(0.101, 0, 0), (0.02, 0.3, 0.05), (0, 0.15, 0.6)])
def test_the_bound_fails_in_at_most_one_record_of_twenty(floor, slope, least_found):
    """An image of risk r is wrong with a chance of floor + slope x r, so the true share up to a limit is known."""
    rng, limits = np.random.default_rng(0), []
    for _ in range(400):
        risks = rng.random(300)
        limits.append(
            find_limit(list(map(Checked, risks.tolist(), (rng.random(300) < floor + slope * risks).tolist())), 0.1)
        )
    assert np.mean([bool(it) and floor + slope * it.risk / 2 > 0.1 for it in limits]) <= 0.05
    assert np.mean([bool(it) for it in limits]) >= least_found


def checked(key, time, *, wrong=False, risk=0.5, live=True, **more):
    made = added(key, time, live=live, **more) if wrong else make(key, time, [region()], [region()], live=live, **more)
    made.episode = replace(made.episode, served=replace(made.episode.served, risk=risk))
    return made


def test_only_the_project_s_own_checks_of_all_its_labels_count(memory):  # noqa: F811
    teach(
        memory,
        checked("own/1", 1, risk=0.2),
        checked("own/2", 2, image="twice"),
        checked("own/3", 3, image="twice", wrong=True),
        checked("other/4", 4),
        checked("own/5", 5, live=False),
        checked("own/6", 6, risk=None),
        checked("own/7", 7, labels=("person",)),
        checked("own/8", 8, teacher="careless"),
        checked("own/9", 9, source=Source.SUPERVISOR),
    )
    Steering(memory).exclude("careless")
    assert checked_images(memory.view(), "own/", ["Person", "car"]) == [(0.2, False), (0.5, True)]


def test_the_score_follows_the_edits_that_people_made(memory):  # noqa: F811
    prediction = checked("new", 0, risk=1).episode.served
    teach(memory, *(checked(f"file {n}", n, wrong=True, live=False) for n in range(10)))
    assert calibrated(prediction, memory.view()).score == 0.5
    teach(memory, *(checked(f"good {n}", 10 + n, risk=1) for n in range(15)))
    assert calibrated(prediction, memory.view()).score == 0.8
    teach(memory, *(checked(f"bad {n}", 30 + n, wrong=True, risk=0.12) for n in range(50)))
    assert calibrated(prediction, memory.view()).score == pytest.approx(1 / 6)
