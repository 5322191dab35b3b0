"""Chromium, and Label Studio's editor as an annotator uses it."""

import io
import os
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import program

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # Label Studio's pages name trackers
]
_PATIENCE = 120_000
_THEN_REDRAW = """async () => {
    const redraw = async () => { for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame); };
    await redraw();
    Htx.annotationStore.selected.%s;
    await redraw();
}"""
_TOGGLE_REGIONS = _THEN_REDRAW % "regionStore.toggleVisibility()"


@pytest.fixture(scope="module")
def chromium():
    executable = os.environ.get("CHROMIUM") or program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_FLAGS)
        yield browser
        browser.close()


class Editor:
    """Positions are (x, y) as fractions of the image."""

    def __init__(self, chromium, url, email, password, size=(1400, 1100)):
        self.url = url
        self.submitted = None
        """Where to leave a screenshot of each annotation as it is submitted."""
        self.page = chromium.new_context(viewport={"width": size[0], "height": size[1]}).new_page()
        self.page.set_default_timeout(_PATIENCE)
        expect.set_options(timeout=_PATIENCE)
        self.page.goto(f"{url}/user/login/")
        self.page.fill("#email", email)
        self.page.fill("#password", password)
        self.page.press("#password", "Enter")
        self.page.wait_for_url(lambda address: "login" not in address, wait_until="commit")
        self.regions = self.page.locator(".lsf-outliner-item")
        self._canvas = self.page.locator(".konvajs-content").first

    def open(self, project, task=None):
        """Open a task from the Data Manager, or with none, the label stream."""
        self.page.goto(f"{self.url}/projects/{project}/data?" + (f"task={task}" if task else "labeling=1"))
        self.wait_for_image()

    def wait_for_image(self):
        self._canvas.wait_for()
        self.page.wait_for_function("Htx.annotationStore.selected?.objects.every(object => object.isReady)")
        self.page.locator(".lsf-toolbar").wait_for()
        # The toolbar narrows the canvas after the image was fitted to it, which crops the edges.
        self.page.evaluate(_THEN_REDRAW % "objects[0].sizeToFit()")

    def labels(self):
        return sorted(self.page.locator(".lsf-outliner-item__title").all_inner_texts())

    def pixels(self, regions=True):
        """The image as it is on the screen."""
        self.page.mouse.move(0, 0)
        if not regions:
            self.page.evaluate(_TOGGLE_REGIONS)
        shot = self.page.screenshot(clip=self._image_box())
        if not regions:
            self.page.evaluate(_TOGGLE_REGIONS)
        return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"))

    def painted(self):
        """Which of the image's pixels on the screen the regions cover."""
        return np.abs(self.pixels().astype(int) - self.pixels(regions=False)).max(axis=2) > 6

    def choose(self, label, nth=0):
        button = self.page.locator(".lsf-label", has_text=re.compile(f"^{re.escape(label)}")).nth(nth)
        if "lsf-label_selected" not in button.get_attribute("class"):
            button.click()

    def tool(self, name):
        self.page.locator(f'.lsf-toolbar [aria-label="{name}"]').first.click()

    def smart_tool(self, name):
        if not self.page.evaluate("Htx.autoAnnotation"):
            self.page.get_by_test_id("bottombar-auto-annotation-toggle").click(force=True)
        self.page.locator(".lsf-tool_smart").first.hover()
        self.page.locator(f'.lsf-tool_smart [aria-label="{name}"]').first.click()

    def prompting(self):
        """A `with` block that ends when the backend has answered a smart tool."""
        return self.page.expect_response(lambda response: "interactive-annotating" in response.url)

    def accept(self):
        self.page.get_by_test_id("bottombar-accept-suggestions-button").click()

    def click(self, position, alt=False, ctrl=False):
        keys = ["Alt"] * alt + ["Control"] * ctrl
        for key in keys:
            self.page.keyboard.down(key)
        self.page.mouse.click(*self._on_screen(position))
        for key in keys:
            self.page.keyboard.up(key)

    def save_draft(self):
        """Now, as the editor would within five seconds."""
        self.page.evaluate("Htx.annotationStore.selected.saveDraftImmediately()")

    def drag(self, start, *path):
        self.page.mouse.move(*self._on_screen(start))
        self.page.mouse.down()
        for position in path:
            self.page.mouse.move(*self._on_screen(position), steps=4)
        self.page.mouse.up()

    def delete(self, index):
        count = self.regions.count()
        self.regions.nth(index).click()
        self.page.keyboard.press("Backspace")
        expect(self.regions).to_have_count(count - 1)

    def submit(self):
        """The annotation as Label Studio stored it."""
        if self.submitted:
            self.page.screenshot(path=self.submitted)
        with self.page.expect_response(lambda r: r.request.method == "POST" and "/annotations" in r.url) as reply:
            self.page.get_by_test_id("bottombar-submit-button").click()
        assert reply.value.ok
        return reply.value.json()

    def _image_box(self):
        """The canvas is wider than a tall image."""
        return self._canvas.bounding_box() | self.page.evaluate("Htx.annotationStore.selected.objects[0].canvasSize")

    def _on_screen(self, position):
        box = self._image_box()
        return box["x"] + position[0] * box["width"], box["y"] + position[1] * box["height"]
