"""One trial: spoil a COCO file, run `insightseg audit` on it, and see what is at the top of the list."""

import json
import math
import subprocess
import sys
import time
from copy import deepcopy
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from pycocotools import mask as coco_rle

from benchmarks.audit import spoiling

KINDS = WRONG_LABEL, MISSED, STRAY, LOOSE = "wrong label", "missed object", "stray region", "loose outline"
SPOILED_SHARE = 0.05
SAME_PLACE = 0.3
"""The IoU of boxes from which a finding is the deleted object."""


class Spoil(NamedTuple):
    kind: str
    image: str
    annotation_id: int
    bbox: list


class Outcome(NamedTuple):
    kind: str
    found: bool
    named: bool
    """Found, and given its kind."""


def read_halves(folder, halves):
    """One COCO document, whose file names start with their half's folder."""
    joined = {"images": [], "annotations": []}
    for half in halves:
        document, ids = json.loads((folder / f"{half}.json").read_text()), {}
        joined["categories"] = document["categories"]
        for image in document["images"]:
            ids[image["id"]] = len(joined["images"]) + 1
            joined["images"].append({**image, "id": ids[image["id"]], "file_name": f"{half}/{image['file_name']}"})
        for annotation in document["annotations"]:
            own = {"id": len(joined["annotations"]) + 1, "image_id": ids[annotation["image_id"]]}
            joined["annotations"].append({**annotation, **own})
    return joined


def regions_of(document):
    return [annotation for annotation in document["annotations"] if not annotation.get("iscrowd")]


def spoil(original, rng):
    """A spoiled copy, and what was done to it. The kinds take turns; a set with one label has no wrong ones."""
    document, spoils = deepcopy(original), []
    images, regions = {image["id"]: image for image in document["images"]}, regions_of(document)
    categories = [category["id"] for category in document["categories"]]
    kinds = cycle(rng.permutation([kind for kind in KINDS if kind != WRONG_LABEL or len(categories) > 1]).tolist())
    for index in rng.choice(len(regions), round(SPOILED_SHARE * len(regions)), replace=False):
        region, kind = regions[index], next(kinds)
        image = images[region["image_id"]]
        mask = _decode(region, image)
        if kind == WRONG_LABEL:
            region["category_id"] = int(rng.choice([it for it in categories if it != region["category_id"]]))
        elif kind == MISSED:
            document["annotations"].remove(region)
        elif kind == STRAY:
            taken = np.any([_decode(it, image) for it in original["annotations"] if it["image_id"] == image["id"]], 0)
            region = {**region, "id": len(original["annotations"]) + len(spoils) + 1}
            _redraw(region, spoiling.stray(mask, taken, rng))
            document["annotations"].append(region)
        else:
            tries = (spoiling.loosened(mask, style, rng) for style in rng.permutation(spoiling.LOOSE_STYLES))
            _redraw(region, next(loose for loose in tries if loose is not None))
        spoils.append(Spoil(kind, image["file_name"], region["id"], region["bbox"]))
    return document, spoils


def run_audit(folder, document):
    """The rows of `--json`, and the seconds that the command took."""
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "spoiled.json")
        file.write_text(json.dumps(document))
        start = time.perf_counter()
        command = [sys.executable, "-m", "insightseg", "audit", folder, file, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout), time.perf_counter() - start


def outcomes(rows, spoils):
    """The tenth is counted on the regions alone, so that listing more missed objects cannot lengthen it."""
    top = rows[: math.ceil(sum("annotation_id" in row for row in rows) / 10)]
    for it in spoils:
        row = next((row for row in top if _is_about(row, it)), None)
        top = [other for other in top if other is not row]
        yield Outcome(it.kind, row is not None, row is not None and row["kind"] == it.kind)


def _is_about(row, spoil):
    if spoil.kind != MISSED:
        return row.get("annotation_id") == spoil.annotation_id
    if (row["kind"], row["image"]) != (MISSED, spoil.image):
        return False
    return coco_rle.iou([row["bbox"]], [spoil.bbox], [0])[0, 0] >= SAME_PLACE


def _decode(annotation, image):
    rle = annotation["segmentation"]
    if isinstance(rle, list) or isinstance(rle["counts"], list):
        rle = coco_rle.frPyObjects(rle, image["height"], image["width"])
    return coco_rle.decode(coco_rle.merge(rle) if isinstance(rle, list) else rle) > 0


def _redraw(annotation, mask):
    rle = coco_rle.encode(np.asfortranarray(mask, np.uint8))
    annotation["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}
    annotation["bbox"], annotation["area"] = coco_rle.toBbox(rle).tolist(), int(mask.sum())
