"""The rows about `learn` and `evaluate`, on images that no cache has seen."""

import json
import time
from collections.abc import Iterator
from contextlib import closing

from benchmarks.speed.rig import Rig, Row
from benchmarks.speed.table import under
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory

_FIT_SECONDS = 180
_EVALUATED = 60


def learn(rig: Rig) -> Iterator[Row]:
    """An episode bears the time at which its image was begun. What follows the last is counted as the fit."""
    for images in rig.sets:
        rig.teach(images, rig.unseen_copy(images.folder / "teach"))
        end = time.time()
        with closing(Database(f"sqlite:///{rig.taught(images)}")) as database:
            _, *begun = sorted(origin.time for origin in Memory(database, images.name).origins().values())
        yield under(
            f"learn, an image, {images.name}", (begun[-1] - begun[0]) / (len(begun) - 1), rig.plain(images), 0.5
        )
        yield under(f"The adapters' fit, {images.name}", end - begun[-1], _FIT_SECONDS, 1)


def evaluate(rig: Rig) -> Iterator[Row]:
    """Both commands as a whole, on the first test images."""
    images, labels, seconds = rig.sets[0], rig.folder() / "labels.json", []
    coco = json.loads((images.folder / "test.json").read_bytes())
    coco["images"] = coco["images"][:_EVALUATED]
    ids = {image["id"] for image in coco["images"]}
    coco["annotations"] = [each for each in coco["annotations"] if each["image_id"] in ids]
    labels.write_text(json.dumps(coco), encoding="utf-8")
    for command in ("evaluate", "learn"):
        files = [rig.unseen_copy(images.folder / "test"), labels, "--guidelines", images.guidelines, "--complete"]
        start = time.perf_counter()
        rig.call([command, *files], database_url=f"sqlite:///{rig.folder() / 'empty.db'}")
        seconds.append(time.perf_counter() - start)
    yield under(f"evaluate against learn, {len(ids)} images, {images.name}", *seconds, 3)
