"""Large images are seen in tiles when their objects are small."""

from dataclasses import replace

import numpy as np
import pytest

from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.data.seams import join_tiles
from insightseg_core.data.tiles import tiles_for, tiles_of
from insightseg_core.data.views import views_of
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from insightseg_core.memory.transfer import export_memory, import_memory
from tests.engine.test_loop import PEOPLE
from tests.support.fakes import PINK, RED, fake_engine, picture, region

STRIP = (48, 4000)  # at working size a speck is under the 16 pixels that the detector needs
SPECKS = [(x, 16, x + 9, 25) for x in (300, 1028, 1090, 2500)]  # the second is on a seam, the third on a tile's edge
UNWANTED = (3600, 16, 3609, 25)


def strip(seed):
    return picture(*((RED, box) for box in SPECKS), (PINK, UNWANTED), shape=STRIP, seed=seed)


def blank(shape):
    return Picture("blank", "0", shape, np.broadcast_to(np.uint8(0), (*shape, 3)))


def submission(key, boxes):
    return Submission(Origin(key, 1), strip(1), PEOPLE, tuple(region("Pedestrian", box, STRIP) for box in boxes))


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    engine, memory = fake_engine(folder), Memory(Database.in_folder(folder), "taught")
    return engine, memory, engine.learn(submission("a", SPECKS), memory)


def copied(memory, name, folder):
    export_memory(memory, folder / "memory.zip")
    import_memory(copy := Memory(memory.database, name), folder / "memory.zip", recompute=False)
    return copy


@pytest.mark.parametrize("shape", [(1345, 1345), (3000, 4032), (4032, 1), (2999, 3000)])
@pytest.mark.parametrize("across", [1, 2, 3, 4])
def test_tiles_are_bounded_and_their_cores_divide_the_image(shape, across):
    tiles = tiles_of(blank(shape), across)
    assert across <= len(tiles) <= across**2
    assert sum((tile.core[2] - tile.core[0]) * (tile.core[3] - tile.core[1]) for tile in tiles) == np.prod(shape)


@pytest.mark.parametrize(
    ("side", "widths", "across"),
    [
        (1344, {"a": 5}, 1),
        (3000, {}, 1),
        (3000, {"a": 90}, 1),
        (3000, {"a": 60}, 3),
        (3000, {"a": 10}, 4),
        (3000, {"a": 10, "b": 900}, 1),
    ],
)
def test_only_a_large_image_of_small_objects_is_cut(side, widths, across):
    regions = [region(label, (0, 0, width, 5), (side, side)) for label, width in widths.items()]
    assert tiles_for(blank((side, side)), regions) == across


def test_regions_are_joined_across_seams():
    shape, boxes = (100, 2000), [(100, 10, 1900, 30), (990, 40, 1010, 60), (1050, 70, 1080, 90), (1080, 70, 1110, 90)]
    masks = [Mask.from_box(shape, box) for box in boxes]
    parts = [
        (tile, Prediction(tile.picture.working_shape, tuple(Region("a", it) for it in map(tile.take, masks) if it)))
        for tile in tiles_of(blank(shape), 2)
    ]
    assert sorted(it.mask.xyxy for it in join_tiles(parts).regions) == boxes


def test_an_episode_in_tiles_teaches_the_next_large_image(taught):
    engine, memory, episode = taught
    assert engine.predict(strip(2), PEOPLE).regions == ()
    prediction, (insight,) = engine.predict(strip(2), PEOPLE, memory), memory.snapshot().insights
    found = sorted((it.mask for it in prediction.regions), key=lambda mask: mask.left)
    assert [mask.iou(true.mask) > 0.6 for mask, true in zip(found, episode.submitted, strict=True)] == [True] * 4
    assert [(it.xyxy, it.insights) for it in prediction.suppressed] == [(UNWANTED, (insight.id,))]
    views = list(views_of(memory.episode("a")))
    assert [0 in view.indexes for view in views] == [False, False, False, True]
    assert [len(view.episode.submitted) for view in views] == [3, 2, 1, 0]


@pytest.mark.parametrize("remembered", [False, True])
@pytest.mark.parametrize("prompt", [{"points": [(2504, 20, True)]}, {"box": (2498, 14, 2511, 27)}])
def test_a_small_object_is_outlined_from_its_tile(taught, prompt, remembered):
    mask = taught[0].segment(strip(1), **prompt, memory=taught[1] if remembered else None, policy=PEOPLE)
    assert mask.iou(Mask.from_box(STRIP, SPECKS[3])) > 0.75


def test_an_object_that_leaves_its_tile_is_outlined_from_the_whole_image(taught):
    image, click = picture((RED, (500, 8, 3000, 40)), shape=STRIP), [(2504, 20, True)]
    assert taught[0].segment(image, points=click, memory=taught[1], policy=PEOPLE).pixels.shape[1] > 2400


def test_episodes_of_one_image_keep_their_own_detail_through_an_export(taught, tmp_path):
    engine, memory, episode = taught
    both = copied(memory, "both", tmp_path)
    whole = engine.learn(replace(submission("b", [(0, 0, 2000, 48)]), served=Prediction(STRIP)), both)
    copy = copied(both, "copy", tmp_path)
    assert copy.episode("a").picture.checksum == episode.picture.checksum
    assert copy.episode("b").picture.working_shape == whole.picture.working_shape == (16, 1344)


def test_a_purge_ends_the_tiling_and_the_cache_forgets_the_tiles(taught, tmp_path):
    engine, copy = taught[0], copied(taught[1], "purged", tmp_path)
    image = strip(3)
    key = engine.perception.key(tiles_of(image.in_detail(), 4)[1].picture, "anything")
    engine.perception.cache.put(key, {"value": np.zeros(1)})
    engine.perception.cache.forget(image.digest)
    assert engine.perception.cache.get(key) is None
    assert engine.fit(copy, PEOPLE).tiling.across(image) == 4
    Steering(copy).purge(taught[2].picture.digest)
    assert engine.fit(copy, PEOPLE).tiling.across(image) == 1
