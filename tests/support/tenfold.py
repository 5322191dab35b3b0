"""Jobs of any size on stand-in models, to see how cost grows. Each runs in this process, in the working folder.

A job's function makes its input, and returns the work whose cost counts.
"""

import io
import math
import os
from contextlib import chdir, closing, contextmanager, redirect_stderr, redirect_stdout
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from insightseg.cli.main import build_app
from insightseg.jobs.model import JobFilter
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.results import encode
from insightseg.label_studio.templates import template
from insightseg.service.service import Service
from insightseg_core.data.regions import Prediction
from insightseg_core.formats.coco import write_coco
from insightseg_core.settings import EngineSettings
from tests.server import messages
from tests.support.fakes import GREEN, RED, draw, fake_perception, region
from tests.support.label_studio import data_url

_SHAPE = (400, 400)
_LEARN = ("learn", ".", "truth.json")


def _command(*arguments):
    def run():
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            build_app()(list(arguments), standalone_mode=False)

    return run


def _scene(regions, seed=0):
    """Small boxes all over the image, however many there are. The detector finds every other one."""
    across = math.ceil(math.sqrt(regions))
    corners = [(4 + 390 * (n % across) // across, 4 + 390 * (n // across) // across) for n in range(regions)]
    boxes = [(left, top, left + 9, top + 9) for left, top in corners]
    return draw(*zip(cycle((RED, GREEN)), boxes), shape=_SHAPE, seed=seed), boxes


def _labelled(images, regions=2, labels=("Person",)):
    for seed in range(images):
        image, boxes = _scene(regions, seed)
        Path(f"{seed}.png").write_bytes(image)
    truth = Prediction(_SHAPE, tuple(region("Person", box, _SHAPE) for box in boxes))
    with Path("truth.json").open("w") as file:
        write_coco(file, labels, lambda: ((f"{seed}.png", truth) for seed in range(images)), {})


def _label():
    return _command("label", ".", "--labels", "Person", "--out", "out.json")


def label_images(count):
    _labelled(count)
    return _label()


def label_pixels(count):
    side = round(math.sqrt(count))
    Path("large.png").write_bytes(draw((RED, (side // 4, side // 4, side // 2, side // 2)), shape=(side, side)))
    return _label()


def learn_images(count):
    _labelled(count)
    return _command(*_LEARN)


def learn_regions(count):
    _labelled(1, count)
    return _command(*_LEARN)


def learn_labels(count):
    _labelled(5, labels=["Person", *(f"kind {number}" for number in range(1, count))])
    return _command(*_LEARN, "--complete")


def learn_rules(count):
    _labelled(5)
    Path("rules.md").write_text("".join(f"- Label a person beside gate {number}.\n" for number in range(count)))
    return _command(*_LEARN, "--guidelines", "rules.md")


def move_episodes(count):
    learn_images(count)()
    out, back = _command("insights", "export", "all.zip"), _command("insights", "import", "all.zip", "--memory", "new")
    return lambda: (out(), back())


def _serving(call, body):
    """A request, and the jobs that it leaves."""

    def run():
        with closing(Service.open()) as service:
            call(service, body)
            while service.runner.run_next(JobFilter()):
                pass

    return run


def predict_tasks(count):
    return _serving(Service.predict, messages.Project().predict(*map(messages.task, range(1, count + 1))))


def webhook_annotations(count):
    project = messages.Project()
    events = [project.annotated(messages.task(n), messages.drawn(messages.WANTED)) for n in range(1, count + 1)]
    fields = {name: [event[name] for event in events] for name in ("annotation", "task")}
    return _serving(Service.webhook, project.event("ANNOTATIONS_CREATED", **fields))


def webhook_regions(count):
    (image, boxes), config = _scene(count), template(["person"])
    drawn = (Prediction(_SHAPE, (region("person", box, _SHAPE),)) for box in boxes)
    result = [entry for n, one in enumerate(drawn) for entry in encode(one, parse_config(config), f"r{n}").result]
    event = messages.Project(config=config).annotated({"id": 1, "data": {"image": data_url(image)}}, result)
    return _serving(Service.webhook, event)


JOBS = {
    "label, images": (label_images, 40),
    "label, pixels": (label_pixels, 2_400_000),
    "learn, images": (learn_images, 40),
    "learn, regions an image": (learn_regions, 100),
    "learn, labels": (learn_labels, 20),
    "learn, guideline rules": (learn_rules, 100),
    "export and import, episodes": (move_episodes, 20),
    "/predict, tasks": (predict_tasks, 40),
    "/webhook, annotations": (webhook_annotations, 20),
    "/webhook, regions": (webhook_regions, 100),
}
"""Each job with its usual size."""


@contextmanager
def prepared(job, size):
    """The work of one job, in an empty home and with none of the user's settings."""
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("INSIGHTSEG_", "LABEL_", "REDIS"))
    }
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, {**kept, "INSIGHTSEG_HOME": str(Path(folder, ".home"))}, clear=True),
        patch.object(EngineSettings, "perception", lambda settings: fake_perception(settings.home)),
    ):
        yield job(size)
