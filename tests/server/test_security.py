import logging
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from insightseg.web.auth import SECRET_HEADER, webhook_secret
from tests.server.messages import PROJECT_TOKEN, WANTED, Project, drawn, task

PROJECT = Project()
EVENT = PROJECT.annotated(task(1), drawn(WANTED))
PASSWORD = "corr\N{LATIN SMALL LETTER E WITH ACUTE}ct horse"
SECRET = {SECRET_HEADER: webhook_secret(PASSWORD)}


def test_with_a_password_only_a_bare_health_answer_is_open(start):
    http = start(password=PASSWORD).http
    assert http.get("/health").json() == {"status": "UP"}
    assert http.get("/health", auth=("a", "wrong")).status_code == 401
    for path in ("/", "/setup", "/predict", "/metrics", "/memories", "/memories/x", "/docs", "/health/", "/webhook/"):
        for options in ({}, {"auth": ("a", "wrong")}, {"headers": SECRET}, {"headers": {"Authorization": "Basic %"}}):
            assert {http.request(method, path, **options).status_code for method in ("GET", "POST")} == {401}
    for spelling in (PASSWORD, PASSWORD.encode("latin-1")):
        assert http.post("/setup", json=PROJECT.setup(), auth=("anyone", spelling)).status_code == 200


def test_a_browser_that_fails_to_sign_in_gets_a_page_and_a_program_gets_json(start):
    http = start(password=PASSWORD).http
    page = http.get("/memories", auth=("a", "wrong"), headers={"Accept": "text/html,*/*"})
    assert (page.status_code, page.headers["Content-Type"]) == (401, "text/html; charset=utf-8")
    assert page.headers["WWW-Authenticate"].startswith("Basic")
    assert "The password is missing or wrong" in page.text
    assert "basic auth" in http.get("/memories").json()["detail"]


def test_a_forged_event_teaches_nothing(start):
    backend = start(password=PASSWORD)
    for headers in ({}, {SECRET_HEADER: ""}, {SECRET_HEADER: webhook_secret("guess")}):
        assert backend.http.post("/webhook", json=EVENT, headers=headers).status_code == 401
    assert backend.context.projects.all() == []
    assert backend.http.post("/webhook", json=EVENT, headers=SECRET).status_code == 200
    backend.rest()
    assert backend.corrections() == [["false"]]


def test_a_page_of_another_site_can_neither_read_nor_change_a_memory(backend):
    backend.send(EVENT)
    page, strangers = (
        "/memories/project-3",
        [
            {"Origin": "http://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
            {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
            {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"},
            {"Host": "localhost.example"},
        ],
    )
    for headers in strangers:
        assert backend.http.get(page, headers=headers).status_code == 403
        assert backend.http.post(f"{page}/pause", headers=headers).status_code == 403
        assert backend.http.post("/webhook", json=PROJECT.deleted(1), headers=headers).status_code == 403
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert backend.http.get(page, headers=link).headers["X-Frame-Options"] == "DENY"
    assert backend.http.post(f"{page}/pause", headers=link).status_code == 403
    assert not backend.memory().controls().paused
    backend.http.post(f"{page}/pause", headers={"Origin": backend.url})
    assert backend.memory().controls().paused
    assert backend.http.get(page, headers={"Host": "[::1]:9090"}).status_code == 200


@pytest.mark.parametrize(("path", "megabytes"), [("/predict", 513), ("/webhook", 513), ("/setup", 5)])
def test_a_request_that_declares_too_much_is_refused_before_its_body(backend, path, megabytes):
    with socket.create_connection(("127.0.0.1", backend.port), timeout=60) as connection:
        connection.sendall(
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {megabytes << 20}\r\n\r\n".encode()
        )
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_request_with_no_declared_length_is_cut_off(start):
    response = start(max_request_mb=1).http.post("/predict", content=iter([b" " * 2**20, b"{}"]))
    assert response.status_code == 413 and "INSIGHTSEG_MAX_REQUEST_MB" in response.text


def test_neither_the_log_nor_the_database_holds_a_token_or_a_body(backend, caplog, monkeypatch, tmp_path):
    def fail(*_):
        raise ValueError(f"unexpected\n{PROJECT_TOKEN}")

    caplog.set_level(logging.DEBUG, "insightseg")
    backend.version(PROJECT)
    backend.send(EVENT)
    monkeypatch.setattr(backend.engine, "predict", fail)
    replies = [
        backend.http.post("/predict", json=PROJECT.predict(task(2))),
        backend.http.post("/webhook", json={**EVENT, "annotation": {"id": PROJECT_TOKEN}}),
    ]
    assert [reply.status_code for reply in replies] == [500, 422]
    assert "ValueError: unexpected" in caplog.text
    for text in (caplog.text, *(reply.text for reply in replies)):
        assert PROJECT_TOKEN not in text and "base64" not in text
    assert not any(PROJECT_TOKEN.encode() in file.read_bytes() for file in (tmp_path / "home").glob("insightseg.db*"))


def test_metrics_count_requests_by_route_and_jobs_by_state(backend):
    backend.send(EVENT)
    backend.http.get("/memories/project-3")
    backend.http.get("/anything")
    families = text_string_to_metric_families(backend.http.get("/metrics").text)
    figures = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    for route, status in [("/webhook", "200"), ("/memories/{name}", "200"), ("other", "404")]:
        assert figures["insightseg_request_seconds_count", route, status] == 1
    assert figures["insightseg_jobs", "learn", "done"] == figures["insightseg_database_up",] == 1
