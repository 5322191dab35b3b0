"""The pages in Chromium, as a team lead uses them."""

import re

import pytest
from playwright.sync_api import expect

from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.policy import Policy
from insightseg_core.memory.memory import Memory
from tests.memory.making import POSTERS, RIDERS, added, deleted, redrawn, teach
from tests.memory.sample import attach_project
from tests.support.fakes import PINK, RED, picture, region


@pytest.fixture
def page(chromium, site):
    expect.set_options(timeout=30_000)
    with chromium.new_context(base_url=site, viewport={"width": 1280, "height": 900}) as context:
        yield context.new_page()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).first.click()


def pictures_load(page):
    for image in page.locator("img").all():
        image.scroll_into_view_if_needed()
        expect(image).not_to_have_js_property("naturalWidth", 0)
    return page.locator("img").count()


def test_reading_and_retiring_an_insight_changes_the_next_prediction(page, engine, memory):
    policy, walker = Policy(("person",)), (10, 10, 40, 70)

    def scene(seed):
        return picture((RED, walker), (PINK, (70, 20, 100, 80)), seed=seed)

    def people():
        return len(engine.predict(scene(99), policy, memory).regions)

    for seed in range(6):
        origin, served = Origin(f"e{seed}", seed, "ann", task=str(seed)), engine.predict(scene(seed), policy, memory)
        engine.learn(Submission(origin, scene(seed), policy, (region("person", walker),), served), memory)
    (found,) = memory.snapshot().insights
    page.goto("/")
    page.get_by_role("link", name="team").click()
    card = page.locator("article.insight")
    expect(card.locator("h3")).to_have_text(found.text)
    expect(card).to_contain_text(re.compile(r"Taught by ann on tasks? 0"))
    expect(card.locator(".counts dd")).to_have_text([str(found.fired), "0", "0"])
    expect(page.locator("svg.chart rect")).to_have_count(6)
    assert (pictures_load(page), people()) == (3, 1)
    assert found.fired > 0

    card.get_by_role("link", name="Retire").click()
    expect(page.get_by_text("It would change 6 of 6 recent images.")).to_be_visible()
    expect(page.locator("article").first).to_contain_text("1 region more.")
    assert (pictures_load(page), people()) == (12, 1)
    press(page, "Retire")
    expect(page.locator("#retired article")).to_have_count(1)
    assert people() == 2
    press(card, "Restore")
    expect(page.locator("#active article")).to_have_count(1)
    assert people() == 1

    card.get_by_role("link", name="Limits").click()
    page.get_by_label("Centre lies in the").select_option("top")
    press(page, "Save the limits")
    expect(card.locator("h3")).to_have_text("Do not label person regions that lie in the top third of the image.")
    assert people() == 2

    page.goto("/memories/team")
    page.get_by_text("Write a rule").click()
    page.get_by_label("Centre lies in the").select_option("left")
    press(page, "Add the rule")
    expect(page.locator("#active article")).to_have_count(2)
    assert people() == 1


def test_editing_and_merging(page, memory):
    riders, _ = teach(memory, deleted("a", 1), deleted("b", 2, POSTERS))
    page.goto("/memories/team")
    card = page.locator(f"#insight-{riders.id}")
    card.get_by_text("Edit").click()
    card.get_by_label("Sentence").fill("Only real people, & on foot: né?")
    press(card, "Save")
    expect(card.locator("h3")).to_have_text("Only real people, & on foot: né?")
    card.get_by_role("link", name="Merge").click()
    page.get_by_label(POSTERS).check()
    press(page, "Merge into this one")
    expect(page.locator("#lessons article")).to_have_count(2)
    assert [(each.text, each.lessons) for each in memory.snapshot().insights] == [
        ("Only real people, & on foot: né?", 2)
    ]
    press(page, "Split")
    expect(page.locator("#lessons article")).to_have_count(1)
    press(page, "Reset")
    expect(card.locator("h3")).to_have_text(RIDERS)


def test_a_team_leads_controls(page, memory):
    (riders,) = teach(memory, deleted("a", 1), deleted("a2", 2))
    teach(memory, redrawn("b", 3, riders.id, teacher="ben"))
    attach_project(memory.database, "team")
    page.goto("/memories/team")
    expect(page.locator("#disagreements")).to_contain_text("ben overruled what ann taught")
    press(page.locator("#queue"), "Retry")
    expect(page.locator("#queue b")).to_have_text(["1 waiting", "1 waiting"])
    press(page.locator("#annotators form", has_text="ben"), "Exclude")
    expect(page.locator("#disagreements")).to_contain_text("None found")

    press(page, "Require approval")
    expect(page.locator("#learning")).to_contain_text("need approval")
    press(page, "Pause")
    expect(page.locator(".banner")).to_be_visible()
    teach(memory, added("c", 4))
    press(page, "Resume")
    press(page.locator("#pending"), "Approve")
    expect(page.locator("#active article")).to_have_count(2)

    page.get_by_label("Label", exact=True).select_option("person")
    page.get_by_label("New name").fill("walker")
    press(page, "Rename")
    expect(page.locator("#active .kind b")).to_have_text(["walker", "walker"])
    page.get_by_label("Task, as an insight lists it").fill("c")
    page.get_by_label("This cannot be undone").check()
    press(page, "Purge")
    expect(page.locator("#active article")).to_have_count(1)
    assert sorted(memory.origins()) == ["a", "a2", "b"]


def test_text_stays_text_and_fits_a_narrow_screen(page, database):
    text = "\"'></textarea></option><script>document.title=1</script><i id=injected>{{7*7}}" + "w" * 80
    memory = Memory(database, "<i id=injected> & 100%?#é")
    odd = {"says": text, "labels": (text,), "teacher": text, "task": text + "\udce9", "rule": text}
    (found,) = teach(memory, deleted("a", 1, label=text, note=text, **odd))
    teach(memory, deleted("b", 2, label=text, **{**odd, "teacher": "ann"}))
    page.set_viewport_size({"width": 380, "height": 800})
    page.goto("/memories")
    page.get_by_role("link", name=memory.name).click()
    expect(page.locator("h1")).to_have_text(memory.name)

    def check():
        expect(page.locator("h3")).to_have_text(text)
        assert page.locator("#injected, script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        assert pictures_load(page)

    check()
    press(page.locator("#annotators form", has_text="injected"), "Exclude")
    expect(page.locator("#annotators s")).to_have_text(text)
    page.get_by_role("link", name="1 lesson").click()
    page.wait_for_url(f"**/insights/{found.id}")
    check()
