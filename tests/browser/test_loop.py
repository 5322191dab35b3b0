"""The whole loop with nothing stood in: Label Studio, Chromium, Redis, an RQ worker and the real models."""

import pytest
from playwright.sync_api import expect

from insightseg.label_studio.annotations import decode
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.templates import template
from insightseg.launcher.photos import write_samples
from insightseg_core.data.images import read_picture
from insightseg_core.data.masks import Mask
from tests.support.fakes import real_home
from tests.support.label_studio import eventually, start_backend
from tests.support.needs import shared
from tests.support.redis import RedisServer

MODELS_READY = 900  # they may have to be downloaded and converted


@pytest.fixture(scope="module")
def backend(label_studio, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    redis = RedisServer(folder)
    env = label_studio.env | {"REDIS_URL": redis.url, "INSIGHTSEG_HOME": str(real_home(folder))}
    try:
        with (
            start_backend(folder, env, "serve", "insightseg") as server,
            start_backend(folder, env, "worker", "insightseg"),
        ):
            server.wait_until_ready()
            yield server
    finally:
        redis.stop()


def spoons(folder):
    """Labels, then two photos, each with the box of the one object that is wanted in it."""
    write_samples(folder)
    first, second = folder / "1-coffee.jpg", folder / "5-coffee-mirrored.jpg"
    return ["Cup", "Spoon"], (first, (170, 15, 412, 305)), (second, (188, 15, 430, 305))


def passers_by(_):
    folder = shared("datasets/outfits/teach")
    return ["Person"], (folder / "0009.jpg", (146, 43, 368, 777)), (folder / "0007.jpg", (105, 37, 357, 787))


def assert_only_the_subject_is_drawn(editor, photo, xyxy):
    assert editor.regions.count() == 1
    box = Mask.from_box(read_picture(photo).shape, xyxy)
    drawn = Mask.from_dense(editor.painted()).resized(box.shape)
    assert Mask.from_box(box.shape, drawn.xyxy).iou(box) > 0.8
    assert 0.3 < drawn.area / box.area < 0.85  # an outline, not a filled box


@pytest.mark.parametrize("case", [spoons, passers_by])
def test_a_deleted_mistake_is_gone_from_the_next_image(label_studio, backend, editor, tmp_path, case):
    labels, first, second = case(tmp_path)
    project = label_studio.create_project(labels)
    tasks = label_studio.upload(project, first[0].read_bytes(), second[0].read_bytes(), name="photo.jpg")
    label_studio.connect(project, backend.url)
    for task, (photo, _) in zip(tasks, (first, second), strict=True):
        stored = eventually(lambda t=task: label_studio.call("GET", f"/api/tasks/{t}/")["predictions"], MODELS_READY)
        mistaken = decode(stored[0]["result"], parse_config(template(labels)), read_picture(photo).shape)
        assert len(mistaken) > 1, "an empty memory must make the mistake on both images"

    editor.open(project)
    while editor.regions.count() > 1:
        editor.delete(1)
    assert_only_the_subject_is_drawn(editor, *first)
    editor.submit()

    def insights():
        editor.page.goto(f"{backend.url}/memories/project-{project}")
        return editor.page.locator("article.insight h3").all_inner_texts()

    assert any(labels[-1] in sentence for sentence in eventually(insights, MODELS_READY))

    def refreshed():
        editor.open(project)
        return editor.regions.count() == 1

    eventually(refreshed)
    assert_only_the_subject_is_drawn(editor, *second)
    assert editor.labels() == labels[:1]
    expect(editor.page.get_by_text("Memory left out").first).to_be_visible()
