"""Images and tasks from a real Label Studio, with both kinds of token."""

import time
from email.utils import formatdate

import pytest

from insightseg.label_studio.client import LabelStudio, LabelStudioError, NotFoundError
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.fetch import FetchError, ImageFetcher
from insightseg.label_studio.messages import Task
from insightseg.label_studio.settings import LabelStudioSettings
from insightseg.label_studio.templates import template
from tests.label_studio.web import Web, png
from tests.support.label_studio import data_url, label_studio  # noqa: F401

CONFIG = parse_config(template(["red"]))
LISTING = b"""<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">
<Name>bucket</Name><KeyCount>1</KeyCount><IsTruncated>false</IsTruncated>
<Contents><Key>a b.png</Key><Size>1</Size></Contents></ListBucketResult>"""


@pytest.fixture
def studio(label_studio):  # noqa: F811
    return label_studio


@pytest.fixture(params=["token", "personal_token"])
def token(request, studio):
    return getattr(studio, request.param)


def fetch(studio, token, task, *allowed):
    settings = LabelStudioSettings(url=studio.url, api_key=token, allowed_hosts=allowed)
    return ImageFetcher(settings).picture(task, CONFIG)


def test_an_upload(studio, token):
    project = studio.create_project()
    (task,) = studio.upload(project, png(), name="Café 1.PNG")
    assert fetch(studio, token, LabelStudio(studio.url, token).task(project, task)).shape == (20, 30)


@pytest.mark.parametrize("wrong", ["0" * 40, "aaaa.bbbb.cccc"])
def test_a_wrong_token_names_the_setting(studio, wrong):
    with pytest.raises(LabelStudioError, match=r"task 1: .*refused LABEL_STUDIO_API_KEY") as raised:
        fetch(studio, wrong, Task(id=1, data={"image": "/data/upload/1/a.png"}))
    assert wrong not in str(raised.value)


def test_local_storage(studio, token):
    project = studio.create_project()
    folder = studio.files / f"set{project}"
    folder.mkdir()
    (folder / "Café & 1.png").write_bytes(png())
    unlisted = Task(id=1, data={"image": f"/data/local-files/?d={folder.name}/Caf%C3%A9%20%26%201.png"})
    with pytest.raises(NotFoundError, match=r"LOCAL_FILES_DOCUMENT_ROOT.*Local files storage"):
        fetch(studio, token, unlisted)

    storage = {"project": project, "path": str(folder), "use_blob_urls": True}
    studio.call(
        "POST", f"/api/storages/localfiles/{studio.call('POST', '/api/storages/localfiles', json=storage)['id']}/sync"
    )
    (task,) = studio.client.tasks(project)
    assert fetch(studio, token, task).shape == (20, 30)


@pytest.mark.parametrize("presign", [True, False], ids=["redirected", "proxied"])
def test_cloud_storage(studio, token, presign):
    """Label Studio's own S3 client talks to a loopback bucket."""
    project = studio.create_project()
    (number,) = studio.import_tasks(project, [{"image": "s3://bucket/a b.png"}])
    task = studio.client.task(project, number)
    assert task.data["image"] == "s3://bucket/a b.png"
    with pytest.raises(FetchError, match="source storage for that bucket"):
        fetch(studio, token, task)

    with Web() as s3:
        s3.serve("/bucket", LISTING)
        s3.serve(
            "/bucket/a%20b.png", png(), Content_Type="image/png", ETag='"1"', Last_Modified=formatdate(usegmt=True)
        )
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
        storage = {"project": project, "bucket": "bucket", "s3_endpoint": s3.url, "presign": presign, **keys}
        studio.call("POST", "/api/storages/s3", json=storage)

        assert fetch(studio, token, task, *[s3.host] * presign).shape == (20, 30)
        path, headers = s3.requests[-1]
        assert ("Signature=" in path, "Authorization" in headers) == (presign, not presign)
        assert token not in str(s3.requests)

        s3.serve("/bucket/a%20b.png", b"<Error><Code>ExpiredToken</Code></Error>", 400)
        with pytest.raises(FetchError, match="HTTP 400" if presign else "HTTP 424"):  # so a job tries again
            fetch(studio, token, task, *[s3.host] * presign)


def test_listing_tasks_in_pages_views_and_filters(studio, monkeypatch):
    monkeypatch.setattr("insightseg.label_studio.client._ID_PAGE", 25)
    project, client = studio.create_project(), studio.client
    ids = studio.import_tasks(project, [{"image": data_url(png()), "n": n} for n in range(60)])
    before = time.time()
    studio.annotate(ids[1], [])
    studio.annotate(ids[2], [], was_cancelled=True)
    filters = {
        "conjunction": "and",
        "items": [{"filter": "filter:tasks:id", "operator": "greater", "type": "Number", "value": ids[57]}],
    }
    view = studio.call("POST", "/api/dm/views/", json={"project": project, "data": {"filters": filters}})["id"]

    assert [task.id for task in client.tasks(project)] == ids
    assert [task.id for task in client.tasks(project, view=view)] == ids[58:]
    assert [len(task.annotations) for task in client.tasks(project, annotated=True)] == [1, 1]
    assert client.task_ids(project, ids=[ids[0], ids[1], 10**9], unlabelled=True) == [ids[0]]
    assert client.task_ids(project, changed_since=before) == ids[1:3]
    assert [task.id for task in client.upcoming(project, after=ids[0], limit=2)] == ids[2:4]
    with pytest.raises(NotFoundError, match="no project 999999"):
        client.project(999_999)
    with pytest.raises(NotFoundError, match="no task 999999"):
        client.task(project, 999_999)


def test_an_address_that_is_not_label_studio_is_named():
    with Web() as web:
        web.serve("/api/projects/1/", b"<html>Welcome</html>")
        with pytest.raises(LabelStudioError, match="check LABEL_STUDIO_URL"):
            LabelStudio(web.url, "token").project(1)
