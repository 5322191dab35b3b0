"""Choosing among sources of regions."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest

from insightseg_core.data.arrays import pack, unpack
from insightseg_core.data.insights import InsightState
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.learning.selection import fit_sources
from insightseg_core.learning.sources import ADDS, Findings, HeldOut, Query
from insightseg_core.learning.storage import cacheable, read_fit, write_fit
from insightseg_core.learning.training import TrainingSet
from tests.learning.known import PERSON, WEED, episode, features, insight
from tests.support.fakes import RED, fake_perception, picture

CORNER, BODY = (0, 0, 8, 8), (40, 20, 70, 80)


@cacheable
@dataclass(frozen=True)
class Corner:
    """Finds every label in the top left corner, and claims whatever score a test gives it."""

    xyxy: tuple

    @classmethod
    def fit(cls, training, rivals, score):
        return cls(CORNER), dict.fromkeys(rivals, score)

    def finish(self, training, labels):
        return self

    def find(self, query, labels, earlier):
        mask = Mask.from_box(query.picture.working_shape, self.xyxy)
        return Findings(tuple(Region(label, mask, insights=query.credit(label, ADDS)) for label in labels))


def fitted(score, episodes, prior=PERSON, state=InsightState.ACTIVE):
    training = TrainingSet({"Person": prior}, episodes, [insight("Person", state=state)])
    return fit_sources(training, others=[SimpleNamespace(fit=partial(Corner.fit, score=score))])


def missed(count):
    """Episodes in which the detector has nothing of the label's class, so that its IoU is 0."""
    return [episode(number, "a", name=f"class {number}") for number in range(count)]


@pytest.mark.parametrize(
    ("score", "boxes"),
    [
        (HeldOut(0.6, 9), [CORNER]),
        (HeldOut(0.05, 9, precision_elsewhere=0.9), [BODY, CORNER]),
        (HeldOut(0.05, 9, precision_elsewhere=0.3), [BODY]),
        (HeldOut(0.25, 2), [BODY]),
    ],
)
def test_a_source_replaces_the_detector_fills_in_beside_it_or_is_dropped(score, boxes, tmp_path):
    fit = read_fit(unpack(pack(write_fit(fitted(score, missed(9))))))
    query = Query(picture((RED, BODY)), fake_perception(tmp_path), lambda *_: ["taught"])
    assert [region.mask.xyxy for region in fit.predict(query, ["Person"]).regions] == boxes


@pytest.mark.parametrize(
    ("episodes", "options", "tried"),
    [
        ([episode(number, "a") for number in range(9)], {}, False),
        (missed(4), {}, False),
        (missed(5), {}, True),
        (missed(1), {"prior": WEED}, True),
        (missed(9), {"state": InsightState.RETIRED}, False),
    ],
)
def test_another_source_is_fitted_only_where_the_detector_is_shown_wanting(episodes, options, tried):
    assert len(fitted(HeldOut(1, 9), episodes, **options).sources) == 1 + tried


def test_a_fit_from_the_cache_judges_as_the_one_that_was_made():
    made = fitted(HeldOut(0, 0), [episode(number, "aa", "b") for number in range(4)])
    votes = (fit.detector.fits["Person"].vote for fit in (made, read_fit(unpack(pack(write_fit(made))))))
    first, second = ([part.tolist() for part in vote.judge(features("ab", seed=9))] for vote in votes)
    assert first == second
    assert first[1] == ["", "taught"]
