"""How close a prediction is to the truth, and how many edits it leaves to an annotator.

Each label of an image is judged apart, as one (image, label) pair. All work is done on masks cropped to their boxes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Layout, Region, as_boxes

_FAR_APART = 0.02  # of the image's diagonal: pieces of one region with a wider gap are judged apart
_SPECK = 0.0003  # of the image: a smaller piece is not worth an edit
_BLOB_RADIUS = 0.004  # of the diagonal: a wrong area that is thinner is a matter of where the edge runs
_BLOB_AREA = 0.001  # of the image

EDITS = ("missed", "false", "parts", "merged")


class ScoreSums(NamedTuple):
    """Sums for one or more images. Tallies add up field by field, and `measures` turns a sum into figures."""

    images: float = 0
    pairs: float = 0
    """Pairs in which the truth or the prediction has something."""
    predicted_pairs: float = 0
    true_pairs: float = 0
    iou: float = 0
    dice: float = 0
    precision: float = 0
    recall: float = 0
    intersection: float = 0
    union: float = 0
    missed: float = 0
    """True regions that are less than half covered."""
    false: float = 0
    """Predicted regions that lie less than half on the truth."""
    parts: float = 0
    """Solid blobs to add to or erase from regions that are otherwise right."""
    merged: float = 0
    """True regions to split off a predicted region that covers several."""
    objects: float = 0
    actions: float = 0
    """Deletions and clicks. `score_image` leaves both at 0, since counting clicks takes the segmenter."""


def score_image(
    shape: Shape, truth: Sequence[Region], predicted: Sequence[Region], ignored: Sequence[Region] = ()
) -> ScoreSums:
    """Compare one image's regions, all of `shape`. Inside an `ignored` region, its label is neither right nor wrong."""
    pairs = []
    for key in sorted({label_key(region.label) for region in (*truth, *predicted)}):
        sides = ([r.mask for r in regions if label_key(r.label) == key] for regions in (truth, predicted, ignored))
        pairs.append(_score_pair(shape, *sides))
    return ScoreSums(*np.sum([ScoreSums(images=1), *pairs], axis=0).tolist())


def count_edits(
    shape: Shape, served: Sequence[Region], submitted: Sequence[Region], ignored: Sequence[Region]
) -> float:
    """The edits that turn one side into the other: the one count that pages, commands and `evaluate` give."""
    sums = score_image(shape, *comparable(submitted, served), ignored)
    return sums.missed + sums.false + sums.parts + sums.merged


def comparable(truth: Sequence[Region], predicted: Sequence[Region]) -> tuple[list[Region], list[Region]]:
    """A box says nothing about an outline, so a label that has one in the truth is compared by boxes."""
    boxed = {region.label for region in truth if region.box_only}
    return as_boxes(truth, boxed), as_boxes(predicted, boxed)


def summarise(tallies: Iterable[ScoreSums]) -> dict[str, float]:
    """The figures of `measures` for a set of images."""
    return {name: float(value) for name, value in measures(np.sum([ScoreSums(), *tallies], axis=0)).items()}


def measures(sums: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Figures from summed tallies, whose fields are the last axis. A mean over nothing is NaN.

    `giou`, `dice`, `precision` and `recall` are means over pairs and `ciou` pools pixels, all in percent. `fixes` is
    the sum of the `EDITS`, per image, and `actions` is per true object.
    """
    total = dict(zip(ScoreSums._fields, np.moveaxis(sums, -1, 0), strict=True))
    with np.errstate(invalid="ignore"):
        return {
            "giou": 100 * total["iou"] / total["pairs"],
            "ciou": 100 * total["intersection"] / total["union"],
            "precision": 100 * total["precision"] / total["predicted_pairs"],
            "recall": 100 * total["recall"] / total["true_pairs"],
            "dice": 100 * total["dice"] / total["pairs"],
            "fixes": sum(total[kind] for kind in EDITS) / total["images"],
            "actions": total["actions"] / np.where(total["objects"], total["objects"], np.nan),
            **{kind: total[kind] / total["images"] for kind in EDITS},
        }


def _score_pair(shape: Shape, true: list[Mask], predicted: list[Mask], ignored: list[Mask]) -> ScoreSums:
    truth, guess = Mask.union(shape, true), Mask.union(shape, predicted)
    exempt = Mask.union(shape, ignored) - truth
    pieces = (piece for mask in predicted for piece in _far_pieces(mask))
    judged = [piece - exempt for piece in pieces if 2 * piece.overlap(exempt) < piece.area]
    shared, guessed = truth.overlap(guess), guess.area - guess.overlap(exempt)
    union = truth.area + guessed - shared
    if not union or not (true or judged):
        return ScoreSums()
    right = [piece for piece in judged if 2 * piece.overlap(truth) >= piece.area]
    found = [mask for mask in true if 2 * mask.overlap(guess) >= mask.area]
    nearby = Layout(Region("", mask) for mask in found)
    covered = (sum(2 * it.mask.overlap(mask) > it.mask.area for it in nearby.near(mask)) for mask in predicted)
    return ScoreSums(
        pairs=1,
        predicted_pairs=guessed > 0,
        true_pairs=truth.area > 0,
        iou=shared / union,
        dice=2 * shared / (union + shared),
        precision=shared / max(guessed, 1),
        recall=shared / max(truth.area, 1),
        intersection=shared,
        union=union,
        missed=len(true) - len(found),
        false=len(judged) - len(right),
        parts=count_blobs(Mask.union(shape, right) - truth) + count_blobs(Mask.union(shape, found) - guess),
        merged=sum(max(count - 1, 0) for count in covered),
    )


def _far_pieces(mask: Mask) -> list[Mask]:
    if not mask:
        return []
    reach = max(1, round(_FAR_APART * math.hypot(*mask.shape)))
    grown = cv2.dilate(mask.pixels.astype(np.uint8), np.ones((reach, reach), np.uint8))
    _, ids = cv2.connectedComponents(grown, connectivity=4)
    areas = np.bincount(ids[mask.pixels])
    large = np.flatnonzero(areas >= _SPECK * math.prod(mask.shape))
    return [Mask.from_crop(mask.shape, mask.top, mask.left, mask.pixels & (ids == index)) for index in large] or [mask]


def count_blobs(wrong: Mask) -> int:
    """The solid parts of an area that are each worth an edit."""
    least = _BLOB_AREA * math.prod(wrong.shape)
    if wrong.area < least:
        return 0
    width = 2 * max(1, round(_BLOB_RADIUS * math.hypot(*wrong.shape))) + 1
    left, top, right, bottom = wrong.xyxy
    # An empty margin wears the blob down from every side, except where the image's own edge cuts it off.
    window = max(left - 1, 0), max(top - 1, 0), min(right + 1, wrong.shape[1]), min(bottom + 1, wrong.shape[0])
    solid = cv2.morphologyEx(wrong.window(window).view(np.uint8), cv2.MORPH_OPEN, np.ones((width, width), np.uint8))
    _, _, stats, _ = cv2.connectedComponentsWithStats(solid, connectivity=4)
    return int(np.count_nonzero(stats[1:, cv2.CC_STAT_AREA] >= least))
