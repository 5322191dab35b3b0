"""Requests as Label Studio sends them, about small scenes of coloured boxes."""

from datetime import UTC, datetime

from insightseg.label_studio.annotations import decode
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.results import encode
from insightseg.label_studio.templates import template
from insightseg_core.data.regions import Prediction
from tests.support.fakes import PINK, RED, SHAPE, draw, region
from tests.support.label_studio import data_url

CONFIG = template(["person", "car"])
CREATED = 1_798_843_812
WANTED, UNWANTED, ELSEWHERE = (16, 16, 48, 64), (72, 24, 104, 72), (52, 76, 76, 92)
PROJECT_TOKEN = "a-token-that-only-events-carry"


def scene(seed, *more, unwanted=True):
    """A person to keep and, unless told otherwise, one to delete."""
    return draw((RED, WANTED), *[(PINK, UNWANTED)] * unwanted, *more, seed=seed)


def task(number, *more, **options):
    return {"id": number, "data": {"image": data_url(scene(number, *more, **options))}}


def boxes(result):
    return sorted(found.mask.xyxy for found in decode(result, parse_config(CONFIG), SHAPE))


def only(result, *kept):
    """The result after an annotator has deleted all but these boxes."""
    ids = {found.id for found in decode(result, parse_config(CONFIG), SHAPE) if found.mask.xyxy in kept}
    return [entry for entry in result if entry["id"] in ids]


def drawn(*places, label="person"):
    """Regions as if drawn by hand."""
    prediction = Prediction(SHAPE, tuple(region(label, box) for box in places))
    result = encode(prediction, parse_config(CONFIG), "x").result
    return [{**entry, "id": entry["id"].replace("-", ""), "origin": "manual"} for entry in result]


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class Project:
    def __init__(self, number=3, created=CREATED, config=CONFIG, instructions=""):
        self.uid, self.config = f"{number}.{created}", config
        self.fields = {"id": number, "created_at": stamp(created + 0.6), "token": PROJECT_TOKEN}
        self.fields |= {"label_config": config, "expert_instruction": instructions}

    def setup(self, **fields):
        return {"project": self.uid, "schema": self.config, "access_token": PROJECT_TOKEN, **fields}

    def predict(self, *tasks, context=None):
        return {"project": self.uid, "label_config": self.config, "tasks": tasks, "params": {"context": context}}

    def click(self, task, x, y):
        value = {"x": 100 * x / SHAPE[1], "y": 100 * y / SHAPE[0], "keypointlabels": ["person"]}
        point = {"id": "p", "to_name": parse_config(self.config).image_name, "type": "keypointlabels", "value": value}
        return self.predict(task, context={"result": [{**point, "is_positive": True}]})

    def event(self, action, **fields):
        return {"action": action, "project": self.fields, **fields}

    def annotated(self, task, result, *, number=None, revision=0, **fields):
        number = number or task["id"]
        annotation = {"id": number, "task": task["id"], "result": result, "lead_time": 5, "completed_by": 1}
        annotation |= {"updated_at": stamp(CREATED + 100 * number + revision), **fields}
        return self.event("ANNOTATION_UPDATED" if revision else "ANNOTATION_CREATED", annotation=annotation, task=task)

    def deleted(self, *numbers):
        return self.event("ANNOTATIONS_DELETED", annotations=[{"id": number} for number in numbers])
