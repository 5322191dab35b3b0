import lxml.html
import pytest
from sqlalchemy import select

from insightseg.service.schema import served
from insightseg.web.pages.chart import edits_chart
from insightseg_core.data.episodes import Source
from insightseg_core.data.insights import InsightState
from tests.memory.making import RIDERS, deleted, make, picture, teach, view
from tests.memory.sample import attach_project, fill, note_served


def text_of(response, status=200):
    assert response.status_code == status
    return " ".join(lxml.html.fromstring(response.text).body.text_content().split())


def test_a_project_has_a_page_before_its_first_lesson(http, database):
    assert "There is none yet" in text_of(http.get("/"))
    attach_project(database, "team")
    page = text_of(http.get("/memories/team"))
    assert all(fact in page for fact in ("project 3", "None is active", "1 waiting", "task 12 is a damaged image"))
    assert "2 waiting" not in text_of(http.post("/memories/team/retry-all"))
    assert "damaged image" not in text_of(http.get("/memories/team"))


def test_every_link_and_picture_of_a_full_memory_answers(http, memory):
    fill(memory)
    seen, waiting = set(), ["/memories"]
    while waiting:
        response = http.get(address := waiting.pop())
        assert response.status_code == 200, address
        assert "default-src 'none'" in response.headers["content-security-policy"]
        if "html" in response.headers["content-type"]:
            links = {link.split("#")[0] for link in lxml.html.fromstring(response.text).xpath("//@href | //@src")}
            waiting += [link for link in links - seen if link.startswith("/")]
            seen |= links
    assert {f"/memories/team/insights/{each.id}" for each in memory.snapshot().insights} < seen
    assert "- Never label cyclists." in http.get("/memories/team/insights.md").text


@pytest.mark.parametrize(
    ("path", "form", "status", "message"),
    [
        ("nobody", None, 404, "no memory 'nobody'"),
        ("nobody/pause", {}, 404, "no memory 'nobody'"),
        ("team/picture.jpg?episode=b&correction=0", None, 404, "no such picture"),
        ("team/picture.jpg?episode=a&correction=7", None, 404, "no such picture"),
        ("team/rules", {"label": "person", "action": "leave_out"}, 400, "at least one limit"),
        ("team/rules", {"label": "persn", "action": "leave_out", "place": "top"}, 400, "no label 'persn'"),
        ("team/rules", {"label": "person", "action": "leave_out", "min_count": "x"}, 400, "Min count"),
        ("team/rules", {"label": "person", "action": "cut_out", "target": "<b>"}, 400, "'<b>' is neither a label"),
        ("team/insights/abcdef", None, 400, "no insight 'abcdef'"),
        ("team/dance", {}, 404, "no action"),
        ("team/purge", {"task": "a"}, 400, "tick the box"),
        ("team/purge", {"task": "b", "sure": "on"}, 400, "no episode of task or file 'b'"),
        ("team/rename-label", {"old": "person"}, 400, "new name"),
        ("team/retry", {"job": "1 OR 1"}, 400, "not among the failed"),
    ],
)
def test_a_request_that_cannot_be_met_gets_a_page_and_changes_nothing(http, memory, path, form, status, message):
    teach(memory, deleted("a", 1))
    before = view(memory)
    response = http.request("GET" if form is None else "POST", f"/memories/{path}", data=form)
    assert message in text_of(response, status)
    assert view(memory) == before


def test_editing_a_sentence_says_what_follows_and_a_blank_one_is_refused(http, memory):
    (found,) = teach(memory, deleted("a", 1))
    address = f"/memories/team/insights/{found.id}"
    assert "Predictions will not change" in text_of(http.post(f"{address}/edit", data={"text": "No riders."}))
    for blank in ("", " \n"):
        assert "is blank" in text_of(http.post(f"{address}/edit", data={"text": blank}), 400)
    assert memory.snapshot().insights[0].text == "No riders."
    assert RIDERS in text_of(http.post(f"{address}/reset"))


def test_only_a_post_from_the_page_itself_changes_a_memory(http, memory):
    (found,) = teach(memory, deleted("a", 1))
    retire = f"/memories/team/insights/{found.id}/retire"
    assert http.get(retire).status_code == 405
    assert http.post(retire, headers={"Origin": "https://elsewhere.example"}).status_code == 403
    assert memory.snapshot().insights[0].state is InsightState.ACTIVE


def test_a_purge_drops_the_served_predictions_too(http, memory):
    teach(memory, deleted("a", 1, task="12"), deleted("b", 2, task="13"))
    attach_project(memory.database, "team")
    for name in "ab":
        note_served(memory.database, picture(name).digest)
    for _ in range(2):  # a double click
        page = text_of(http.post("/memories/team/purge", data={"task": "12", "sure": "on"}))
    assert RIDERS in page
    assert "on task 13." in page
    with memory.database.read() as connection:
        assert connection.scalars(select(served.c.image)).all() == [picture("b").digest]


def test_the_chart_averages_peoples_edits_into_a_bounded_number_of_bars(memory):
    assert edits_chart(memory.view()) is None
    teach(memory, *(deleted(f"e{n}", n) if n < 40 else make(f"e{n}", n) for n in range(120)))
    teach(memory, deleted("robot", 200, source=Source.SUPERVISOR))
    chart = edits_chart(memory.view())
    assert [bar.edits for bar in chart.bars] == [1] * 20 + [0] * 40
    assert (chart.earliest, chart.latest, chart.ticks[-1], chart.bars[-1].last) == (1, 0, 1, 120)
