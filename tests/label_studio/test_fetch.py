"""Fetching images, and its guards. Every request goes to a loopback server that the test started."""

import base64
import gzip
import itertools
import json
import socket
import ssl
import subprocess

import pytest

from insightseg.label_studio import download, fetch
from insightseg.label_studio.addresses import AddressGuard
from insightseg.label_studio.client import LabelStudioError
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.fetch import FetchError, ImageFetcher
from insightseg.label_studio.messages import Task
from insightseg.label_studio.settings import LabelStudioSettings
from insightseg.label_studio.templates import template
from insightseg_core.errors import InputError, LimitError
from tests.label_studio.web import Web, png
from tests.support.label_studio import data_url
from tests.support.needs import program

CONFIG = parse_config(template(["red"]))
TOKEN = "0123456789abcdef"


@pytest.fixture
def web():
    with Web() as server:
        yield server


@pytest.fixture
def other():
    with Web() as server:
        yield server


def fetcher(*allowed, studio=None, token=TOKEN):
    images = ImageFetcher(LabelStudioSettings(url=studio, api_key=token, allowed_hosts=allowed))
    return lambda url, **options: images.picture(Task(id=7, data={"image": url}), CONFIG, **options)


def resolves_to(monkeypatch, answers):
    """Stand in for DNS; `answers` gives the addresses of each look-up of a name."""
    real = socket.getaddrinfo

    def look_up(host, port, *args, **options):
        if host == "127.0.0.1":
            return real(host, port, *args, **options)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in next(answers)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


def test_a_data_url_needs_no_credentials():
    picture = fetcher(token=None)(data_url(png()).rstrip("="))
    assert (picture.name, picture.shape) == ("task 7", (20, 30))


def test_an_upload_without_credentials_names_the_settings():
    with pytest.raises(FetchError, match=r"task 7: .*LABEL_STUDIO_URL.*LABEL_STUDIO_API_KEY"):
        fetcher(token=None)("/data/upload/1/a.png")


@pytest.mark.parametrize("form", ["{}", "file://{}", "FILE://localhost{}", "/data/upload/1/../../..{}", "ftp://x{}"])
def test_local_files_are_never_read(tmp_path, web, form):
    (tmp_path / "a.png").write_bytes(png())
    with pytest.raises(InputError, match="task 7: the image's address"):
        fetcher(studio=web.url)(form.format(tmp_path / "a.png"))
    assert web.requests == []


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "127.1", "[::ffff:127.0.0.1]"])
def test_a_private_address_is_refused_however_it_is_spelt(web, host):
    web.serve("/a.png", png())
    with pytest.raises(InputError, match="INSIGHTSEG_ALLOWED_HOSTS"):
        fetcher()(f"http://{host}:{web.port}/a.png")
    assert web.requests == []


@pytest.mark.parametrize(
    ("addresses", "allowed", "passes"),
    [
        (["93.184.216.34", "2606:2800:220:1::1"], [], True),
        (["93.184.216.34", "10.0.0.1"], [], False),
        (["10.0.0.1"], ["10.0.0.0/8"], True),
        (["10.0.0.1"], ["Images.test"], True),
        (["10.0.0.1"], ["images.test:81", "other.test"], False),
        *(([a], [], False) for a in ("192.168.1.1", "169.254.0.9", "100.64.0.1", "0.0.0.0", "224.0.0.1", "::1")),
        *(([a], [], False) for a in ("fd00::1", "fe80::1", "fec0::1", "64:ff9b::a00:1", "2002:a00:1::", "::a00:1")),
    ],
)
def test_which_addresses_pass(monkeypatch, addresses, allowed, passes):
    """The guard only classifies: nothing is connected to."""
    resolves_to(monkeypatch, iter([addresses]))
    if passes:
        assert AddressGuard(allowed).resolve("images.test", 80) == addresses
    else:
        with pytest.raises(InputError, match="private address"):
            AddressGuard(allowed).resolve("images.test", 80)


def test_allowed_hosts_are_read_from_the_environment(monkeypatch, web):
    monkeypatch.setenv("INSIGHTSEG_ALLOWED_HOSTS", f"minio:9000, {web.host}")
    task = Task(id=1, data={"image": web.serve("/a.png", png())})
    assert ImageFetcher(LabelStudioSettings.load()).picture(task, CONFIG).shape == (20, 30)


def test_a_name_is_resolved_once_so_that_its_answer_cannot_change(monkeypatch, web):
    resolves_to(monkeypatch, iter([["127.0.0.1"]]))  # a second look-up would raise
    web.serve("/a.png", png())
    assert fetcher("127.0.0.1/32")(f"http://images.test:{web.port}/a.png").shape == (20, 30)
    assert web.requests[0][1]["Host"] == f"images.test:{web.port}"


def test_a_certificate_is_checked_against_the_name(monkeypatch, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, "-subj", "/CN=a"]
    subprocess.run([program("openssl"), *request, "-addext", "subjectAltName=DNS:images.test"], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    resolves_to(monkeypatch, itertools.repeat(["127.0.0.1"]))
    with Web(tls) as web:
        web.serve("/a.png", png())
        get = fetcher("127.0.0.1")
        assert get(f"https://images.test:{web.port}/a.png").shape == (20, 30)
        with pytest.raises(FetchError, match="CERTIFICATE_VERIFY_FAILED"):
            get(f"https://other.test:{web.port}/a.png")


def test_each_redirect_is_checked(web, other, tmp_path):
    start = web.redirect("/a.png", other.serve("/b.png", png()))
    with pytest.raises(InputError, match=f"add {other.host} to"):
        fetcher(web.host)(start)
    assert other.requests == []
    assert fetcher(web.host, other.host)(start).shape == (20, 30)
    with pytest.raises(InputError, match="not fetched from file:"):
        fetcher(web.host)(web.redirect("/file", (tmp_path / "a.png").as_uri()))
    with pytest.raises(InputError, match="redirects more than"):
        fetcher(web.host)(web.redirect("/loop", "/loop"))


def test_the_token_goes_only_to_label_studio(web, other):
    get = fetcher(other.host, studio=web.url)
    web.redirect("/tasks/7/presign/", other.serve("/signed.png", png()))
    web.redirect("/data/upload/1/moved.png", other.url + "/signed.png")
    other.serve("/data/upload/1/theirs.png", png())
    for url in ("s3://bucket/a.png", "/data/upload/1/moved.png", other.url + "/data/upload/1/theirs.png"):
        assert get(url).shape == (20, 30)
    assert web.requests[0][0] == f"/tasks/7/presign/?fileuri={base64.urlsafe_b64encode(b's3://bucket/a.png').decode()}"
    assert {headers["Authorization"] for _, headers in web.requests} == {f"Token {TOKEN}"}
    assert len(other.requests) == 3
    assert TOKEN not in str(other.requests)


def test_label_studios_redirect_to_a_private_store_needs_allowing(web, other):
    web.redirect("/tasks/7/presign/", other.serve("/signed.png", png()))
    with pytest.raises(InputError, match=f"add {other.host} to INSIGHTSEG_ALLOWED_HOSTS"):
        fetcher(studio=web.url)("s3://bucket/a.png")


@pytest.mark.parametrize(
    "url",
    [
        "/api/users/",
        "{own}/api/users/",
        "/data/upload/1/%2e%2e/%2e%2e/%2e%2e/api/users/",
        "//{other}/static/a.png",
        "@{other}/static/a.png",
    ],
)
def test_the_token_opens_only_images(web, other, url):
    with pytest.raises(InputError):
        fetcher(studio=web.url)(url.format(own=web.url, other=other.host))
    assert web.requests == other.requests == []


def test_label_studio_below_a_path_and_under_its_public_name(web):
    web.serve("/ls/data/upload/1/a.png", png())
    get = fetcher(studio=f"{web.url}/ls/")
    for url in ("/data/upload/1/a.png", "/ls/data/upload/1/a.png", "https://public.invalid/ls/data/upload/1/a.png"):
        assert get(url).shape == (20, 30)


def test_an_expired_access_token_is_renewed(web):
    tokens = iter(["old", "new"])
    web.pages["/api/token/refresh/"] = lambda _: (200, {}, json.dumps({"access": next(tokens)}).encode())
    web.pages["/data/upload/1/a.png"] = lambda r: (
        200 if r.headers["Authorization"] == "Bearer new" else 401,
        {},
        png(),
    )
    assert fetcher(studio=web.url, token="a.b.c")("/data/upload/1/a.png").shape == (20, 30)


def test_local_storage_that_is_switched_off_names_the_setting(web):
    web.serve("/data/local-files/", b"", 403)
    with pytest.raises(FetchError, match="LOCAL_FILES_SERVING_ENABLED=true"):
        fetcher(studio=web.url)("/data/local-files/?d=a.png")


def test_size_and_time_limits(monkeypatch, web):
    get = fetcher(web.host)
    with pytest.raises(LimitError, match="256 MiB"):
        get(web.serve("/claims", b"x", Content_Length=10**12))
    monkeypatch.setattr(download, "MAX_IMAGE_BYTES", 2**20)
    with pytest.raises(LimitError):
        get(web.serve("/endless", itertools.repeat(bytes(2**16))))
    with pytest.raises(LimitError):
        get(web.serve("/bomb", gzip.compress(bytes(2**24)), Content_Encoding="gzip"))
    with pytest.raises(InputError, match="Content-Encoding"):
        get(web.serve("/nested", gzip.compress(gzip.compress(png())), Content_Encoding="gzip, gzip"))
    monkeypatch.setattr(fetch, "MAX_SECONDS", -1)
    with pytest.raises(FetchError, match="took over"):
        get(web.serve("/slow", png()))


@pytest.mark.parametrize(
    ("status", "body", "error", "cause"),
    [
        (404, b"", InputError, "HTTP 404"),
        (503, b"", FetchError, "HTTP 503"),
        (200, b"<html>", InputError, "not an image"),
    ],
)
def test_a_failure_names_the_task_and_not_the_signature(web, status, body, error, cause):
    with pytest.raises(error, match=f"task 7: .*{cause}") as raised:
        fetcher(web.host)(web.serve("/a.png", body, status) + "?signature=s3cret")
    assert "s3cret" not in str(raised.value)


def test_a_label_studio_that_is_down_is_worth_retrying():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(LabelStudioError, match="check LABEL_STUDIO_URL"):
            fetcher(studio=f"http://127.0.0.1:{closed.getsockname()[1]}")("/data/upload/1/a.png")


def test_a_click_reuses_the_picture_and_an_open_sees_a_replaced_file(web):
    get, url = fetcher(web.host), web.serve("/a.png", png())
    first = get(url)
    web.serve("/a.png", png("blue"))
    assert (get(url, reuse=True).digest, len(web.requests)) == (first.digest, 1)
    assert get(url).digest != first.digest
