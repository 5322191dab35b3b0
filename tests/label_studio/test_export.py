from pathlib import PurePath

import pytest

from insightseg.label_studio.config import parse_config
from insightseg.label_studio.export import ExportedTask, import_task, local_files_url, locate, read_export
from insightseg.label_studio.templates import template
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.errors import InputError
from tests.label_studio.web import png
from tests.support.label_studio import label_studio  # noqa: F401

SHAPE = (20, 30)
REGIONS = (Region("red", Mask.from_box(SHAPE, (3, 4, 12, 10))), Region("blue", Mask.from_box(SHAPE, (15, 4, 27, 18))))
FILES = ("a/1.jpg", "b/1.jpg", "Café (old) 2.PNG", "deadbeef-3.jpg", "3.jpg")


@pytest.fixture
def find(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def find(*urls):
        found = locate([ExportedTask("task 1", url, []) for url in urls], tmp_path)[0]
        if isinstance(found, InputError):
            raise found
        return found if isinstance(found, bytes) else found.relative_to(tmp_path).as_posix()

    return find


@pytest.mark.parametrize("export_type", ["JSON", "JSON_MIN"])
@pytest.mark.parametrize("control", ["brush", "bitmask", "polygon", "rectangle"])
def test_what_label_studio_imports_and_exports(label_studio, find, control, export_type):  # noqa: F811
    xml = template(["red", "blue"], control)
    project = label_studio.create_project(config=xml)
    task = import_task(local_files_url(PurePath("b/1.jpg")), Prediction(SHAPE, REGIONS), parse_config(xml), "v1")
    done, skipped, _ = label_studio.import_tasks(project, [task] * 3)
    result = label_studio.client.task(project, done).predictions[0].result
    label_studio.annotate(done, result)
    label_studio.annotate(skipped, result, was_cancelled=True)

    query = {"exportType": export_type, "download_all_tasks": "true"}
    (exported,) = read_export(label_studio.call("GET", f"/api/projects/{project}/export", params=query), "export.json")

    assert (exported.name, exported.labels) == (f"task {done}", ["red", "blue"])
    assert [(r.label, r.mask) for r in exported.regions(SHAPE)] == [(r.label, r.mask) for r in REGIONS]
    assert find(exported.image_url) == FILES[1]


def test_an_upload_is_found_under_its_first_name(label_studio, find):  # noqa: F811
    project = label_studio.create_project()
    (task,) = label_studio.upload(project, png(), name=FILES[2])
    url = label_studio.client.task(project, task).data["image"]
    assert find(url) == FILES[2]


def test_ground_truth_outranks_a_newer_annotation():
    annotations = [
        {"id": 1, "updated_at": "2026-01-01T00:00:00Z", "ground_truth": True},
        {"id": 2, "updated_at": "2026-03-01T00:00:00Z", "completed_by": {"id": 4, "email": "a@example.com"}},
        {"id": 3, "updated_at": "2026-02-01T00:00:00Z"},
    ]
    (task,) = read_export([{"data": {"note": "x", "photo": "s3://b/a%20b.JPG"}, "annotations": annotations}], "e.json")
    assert ([a.id for a in task.annotations], task.image_url) == ([3, 2, 1], "s3://b/a%20b.JPG")


def test_a_broken_item_is_named():
    with pytest.raises(InputError, match=r"e\.json, item 2: .*annotations"):
        read_export([{"data": {}}, {"data": {}, "annotations": "none"}], "e.json")


@pytest.mark.parametrize(
    ("url", "file"),
    [
        ("data:image/png;base64,YWJj", b"abc"),
        ("s3://bucket/set/a/1.jpg", FILES[0]),
        ("https://example.com/b/1.jpg?signature=x", FILES[1]),
        ("/data/local-files/?d=set%5Cb%5C1.jpg", FILES[1]),
        ("https://example.com/deadbeef-3.jpg", FILES[3]),
        ("/data/upload/3/0a1b2c3d-3.jpg", FILES[4]),
    ],
)
def test_finding_a_tasks_file(find, url, file):
    assert find(url) == file


@pytest.mark.parametrize(
    ("urls", "cause"),
    [
        (["/data/upload/3/0a1b2c3d-1.jpg"], "several uploads or files are named 1.jpg"),
        (["/data/upload/3/0a1b2c3d-3.jpg", "/data/upload/3/ffffffff-3.jpg"], "several uploads"),
        (["/data/local-files/?d=c/1.jpg"], "no such image"),
        (["../../etc/4.jpg"], "no such image"),
        (["data:image/png;base64,A"], "malformed"),
        ([""], "names no image"),
    ],
)
def test_a_file_that_is_absent_or_ambiguous(find, urls, cause):
    with pytest.raises(InputError, match=f"task 1.*{cause}"):
        find(*urls)
