"""A small labelled set for the stand-in models: each image has two red wheels and a blue mirror."""

import numpy as np

from insightseg_core.data.masks import Mask
from tests.files.support import write
from tests.support.fakes import BLUE, RED, SHAPE, draw

LABELS = ("Wheel", "Mirror")
IMAGES = 8
EMPTY_PLACE = (8, 6, 30, 26)


def objects(seed):
    """Each one's label and box."""
    rng = np.random.default_rng(seed)
    places = (("Wheel", (12, 56, 36, 80)), ("Wheel", (84, 56, 108, 80)), ("Mirror", (56, 12, 76, 30)))
    return [(label, tuple((np.array(box) + rng.integers(-3, 4, 4)).tolist())) for label, box in places]


def png(seed):
    return draw(*((RED if label == "Wheel" else BLUE, box) for label, box in objects(seed)), seed=seed)


def annotation_id(seed, number):
    return 1000 - 10 * seed - number


def write_set(changed=None, images=IMAGES):
    """`changed` has other objects for some seeds. Gives the arguments for a command."""
    document = {"categories": [{"id": LABELS.index(it), "name": it} for it in LABELS], "images": [], "annotations": []}
    for seed in range(images):
        write(f"garage/{seed}.png", png(seed))
        document["images"].append({"id": seed, "file_name": f"{seed}.png"})
        for number, (label, box) in enumerate((changed or {}).get(seed, objects(seed))):
            region = {"category_id": LABELS.index(label), "segmentation": Mask.from_box(SHAPE, box).to_rle()}
            document["annotations"].append({"id": annotation_id(seed, number), "image_id": seed, **region})
    return "garage", write("garage.json", document)


def wheels_as_mirrors(seed):
    return [("Mirror", box) for _, box in objects(seed)]
