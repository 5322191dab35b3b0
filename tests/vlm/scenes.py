"""Images of coloured boxes, and replies about them."""

import time

from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction
from insightseg_core.guidelines.reading import parse_policy
from tests.support import fakes
from tests.support.fakes import BLUE, GREEN, PINK, RED

KEY = "not-a-real-key"
SHAPE = (192, 256)
WALKER, POSTER, CAR, BAG = (20, 40, 70, 160), (100, 20, 150, 100), (170, 110, 240, 170), (70, 110, 95, 150)
STREET = (RED, WALKER), (PINK, POSTER), (BLUE, CAR), (GREEN, BAG)
RULES = "- Leave out people on posters.\n- A carried bag belongs to its person."
POLICY = parse_policy(["Person", "Car"], RULES)
LESSON = "Do not label a figure on a pink poster as Person."


def street(seed=0, things=STREET):
    return fakes.picture(*things, shape=SHAPE, seed=seed)


def seen(*boxes, label="Person", **fields):
    """A Worker's reply."""
    return {"objects": [{"label": label, "box": box, **fields} for box in boxes]}


def issue(kind, region=0, label="Person", reason="It breaks a rule.", rule=0):
    return {"kind": kind, "region": region, "label": label, "what": "a shape", "reason": reason, "rule": rule}


def lesson(*numbers, text=LESSON, rule=1, reason="It is printed."):
    """A Meta-Analyzer's reply."""
    uses = [{"number": number, "reason": reason} for number in numbers]
    return {"insights": [{"directive": text, "rule": rule, "corrections": uses}]}


def review(served, submitted, seed=0, note="", things=STREET):
    """An annotator turned Person boxes `served` into `submitted`; `note` is on those that were deleted."""
    before = tuple(fakes.region("Person", box, SHAPE, note="" if box in submitted else note) for box in served)
    after = tuple(fakes.region("Person", box, SHAPE) for box in submitted)
    origin = Origin(f"annotation-{seed}", time.time(), "annotator-7", task=f"task-{seed}")
    return Submission(origin, street(seed, things), POLICY, after, Prediction(SHAPE, before))


def covers(region, *boxes):
    """Whether a region's mask is these boxes, but for its edge."""
    shape = region.mask.shape
    return region.mask.iou(Mask.union(shape, (Mask.from_box(shape, box) for box in boxes))) > 0.9


def are(regions, *boxes):
    """Whether there is one region for each box, and no other."""
    return len(regions) == len(boxes) and all(any(covers(region, box) for region in regions) for box in boxes)
