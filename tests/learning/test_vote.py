import pytest

from insightseg_core.data.episodes import Source
from insightseg_core.learning.detector.fitting import fit_label
from insightseg_core.learning.evidence import name_hash
from insightseg_core.learning.training import TrainingSet, spread
from insightseg_core.learning.vote import MOST_VOTERS, ExampleIndex
from tests.learning.known import PERSON, WEED, episode, features


def fitted(episodes, prior=PERSON):
    return fit_label(TrainingSet({"Person": prior}, episodes), ExampleIndex(episodes), "Person")


def log_odds(episodes, looks):
    return fitted(episodes)[0].vote.judge(features(looks, seed=99))[0]


def test_look_alikes_of_what_was_deleted_are_turned_down_and_name_the_insight():
    fit, held_out = fitted([episode(number, "aa", "b") for number in range(8)])
    odds, insights = fit.vote.judge(features("aabb", seed=99))
    assert (odds > 0).tolist() == [True, True, False, False]
    assert insights.tolist()[2:] == ["taught", "taught"]
    assert (held_out.iou, held_out.episodes) == (1, 8)


def test_the_held_out_score_is_not_flattered_by_memorised_examples():
    letters = [chr(0x100 + number) for number in range(24)]
    episodes = [episode(number, letters[2 * number], letters[2 * number + 1]) for number in range(12)]
    assert fitted(episodes)[1].iou <= 0.6  # nothing tells the two apart, so keeping both or neither is the best


def test_one_deletion_does_not_outvote_many_kept_look_alikes():
    episodes = [*(episode(number, "aa") for number in range(8)), episode(8, "", "a")]
    assert (log_odds(episodes, "aaaa") > 0).all()


@pytest.mark.parametrize(
    ("options", "weights"),
    [({}, [0.7, 1]), ({"source": Source.SUPERVISOR}, [0.21, 0.3]), ({"idle": ["taught"]}, [0.7, 0])],
)
def test_an_edit_outweighs_what_was_left_and_an_idle_insights_edit_weighs_nothing(options, weights):
    assert episode(0, "a", "b", **options).weight.tolist() == pytest.approx(weights)


def test_an_episode_that_was_not_asked_for_the_label_says_nothing():
    assert fitted([episode(number, "", "b", labels=("Car",)) for number in range(4)])[0].vote is None


def test_an_edit_too_old_to_be_a_voter_still_decides_for_its_twin():
    old = episode(1, "a", "b")
    episodes = [episode(0, "a"), old, *(episode(number, "a" * 40) for number in range(2, 62))]
    vote = fitted(episodes)[0].vote
    assert (len(vote.voters), vote.voters.wanted.all()) == (MOST_VOTERS, True)
    assert vote.judge(old.regions.candidates.features)[0].tolist()[1] < 0


@pytest.mark.parametrize(("prior", "images", "adopts"), [(WEED, 1, False), (WEED, 2, True), (PERSON, 2, False)])
def test_a_class_that_keeps_getting_the_label_is_adopted_sooner_by_an_unknown_one(prior, images, adopts):
    fit, _ = fitted([episode(number, "a", name="broccoli") for number in range(images)], prior)
    assert fit.adopted == (name_hash("broccoli"),) * adopts


def test_a_bounded_sample_has_the_latest_and_some_of_every_age():
    assert (spread(3, 6), spread(100, 6)) == ([0, 1, 2], [0, 48, 96, 97, 98, 99])
