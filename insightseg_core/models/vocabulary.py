"""Finding a label's detector classes by meaning."""

import re
from collections.abc import Callable, Sequence

from insightseg_core.data.arrays import Floats

_LEAST_COSINE = 0.8  # spelling variants pass; merely related words, such as "cat" and "dog", stay below

# Sentence vectors rank related words as high as equivalent ones, so common equivalents are listed. Memory finds
# the rest: a class whose boxes keep matching a label's regions becomes that label's class.
_EQUIVALENTS = {
    "person": "people human pedestrian man men woman women child children kid adult boy girl walker worker player "
    "athlete customer shopper passenger",
    "car": "automobile auto sedan suv taxi vehicle",
    "truck": "lorry pickup vehicle",
    "bus": "coach vehicle",
    "bicycle": "bike cycle",
    "motorcycle": "motorbike moped",
    "airplane": "aeroplane plane aircraft jet",
    "boat": "ship vessel yacht",
    "train": "tram locomotive",
    "traffic light": "stoplight trafficlight",
    "fire hydrant": "hydrant",
    "dog": "puppy pet animal",
    "cat": "kitten pet animal",
    "cow": "cattle calf bull livestock animal",
    "sheep": "lamb livestock animal",
    "horse": "pony foal livestock animal",
    "bird": "animal",
    "handbag": "bag purse",
    "backpack": "bag rucksack",
    "suitcase": "bag luggage baggage",
    "sports ball": "ball football",
    "cup": "mug",
    "couch": "sofa settee",
    "dining table": "table",
    "potted plant": "houseplant",
    "tv": "television monitor tvmonitor",
    "cell phone": "phone smartphone cellphone",
    "refrigerator": "fridge",
    "hair drier": "hairdryer",
    "donut": "doughnut",
    "knife": "knives",
}


def spoken(label: str) -> str:
    """A label as words: `TrafficLight` and `traffic_light` both give `traffic light`."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_\-]", " ", label).casefold().split())


def classes_named(words: str, classes: Sequence[str]) -> tuple[str, ...]:
    """The classes that the words name, in the singular or plural or by a common equivalent."""
    forms = {words, words.removesuffix("s"), words.removesuffix("es"), words.replace(" ", "")}
    exact = tuple(name for name in classes if spoken(name) in forms)
    return exact or tuple(name for name in classes if forms & set(_EQUIVALENTS.get(spoken(name), "").split()))


def classes_meant(label: str, classes: Sequence[str], embed: Callable[[Sequence[str]], Floats]) -> tuple[str, ...]:
    if named := classes_named(spoken(label), classes):
        return named
    cosines = embed([spoken(name) for name in classes]) @ embed([spoken(label)])[0]
    best = classes[int(cosines.argmax())]
    # "car door" is close to "car" and is something else.
    narrower = set(spoken(best).split()) < set(spoken(label).split())
    return (best,) if cosines.max() >= _LEAST_COSINE and not narrower else ()
