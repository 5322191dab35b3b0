from functools import partial

import pytest

from insightseg_core.data.masks import Mask
from insightseg_core.evaluation.actions import clicks_for, count_actions
from tests.support.fakes import SHAPE, region

LEFT, RIGHT = region("Car", (10, 10, 50, 50)), region("Car", (70, 10, 110, 50))
HALF = region("car", (10, 10, 30, 50))


def right_at_the_second_click(label, points):
    return (LEFT if points[0][0] < 60 else RIGHT).mask if len(points) > 1 else Mask.empty(SHAPE)


@pytest.mark.parametrize(
    ("truth", "predicted", "ignored", "actions"),
    [
        ([], [], [], 0),
        ([LEFT], [LEFT], [], 0),
        ([LEFT], [LEFT, LEFT], [], 1),
        ([LEFT], [HALF], [], 3),
        ([LEFT], [region("Bus", LEFT.mask.xyxy)], [], 3),
        ([], [LEFT], [LEFT], 0),
        ([LEFT, RIGHT], [], [], 4),
        ([region("Car", (0, 60, 9, 69))], [], [], 8),
        ([region("Car", (10 * x, 60, 10 * x + 9, 69), box_only=True) for x in range(10)], [], [], 10),
    ],
)
def test_actions_are_deletions_and_clicks(truth, predicted, ignored, actions):
    assert count_actions(partial(clicks_for, right_at_the_second_click), truth, predicted, ignored) == actions
