"""The work that a prediction left to an annotator, label by label."""

from collections.abc import Sequence
from typing import NamedTuple

from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Layout, Region
from insightseg_core.data.scoring import comparable, count_edits

GOOD_IOU = 0.75


class LabelWork(NamedTuple):
    """For one label of one image."""

    label: str
    edits: float
    """As `count_edits` counts them."""
    objects: int
    """The submitted regions."""
    drawn: int
    """Those of them that no served region matched at `GOOD_IOU`."""
    deleted: int
    """The served regions that matched none."""


def count_work(
    shape: Shape, served: Sequence[Region], submitted: Sequence[Region], ignored: Sequence[Region]
) -> tuple[LabelWork, ...]:
    """For each label that was submitted, or served outside its ignored areas."""
    work = []
    for key, label in {label_key(region.label): region.label for region in (*served, *submitted)}.items():
        old, new, skipped = ([it for it in side if label_key(it.label) == key] for side in (served, submitted, ignored))
        drawn, deleted = review(*comparable(new, old), skipped)
        edits = count_edits(shape, old, new, skipped)
        if new or edits or deleted:
            work.append(LabelWork(label, edits, len(new), len(drawn), deleted))
    return tuple(work)


def review(
    truth: Sequence[Region], predicted: Sequence[Region], ignored: Sequence[Region] = ()
) -> tuple[list[Region], int]:
    """The true regions that no predicted one has well enough, and how many predicted ones must be deleted."""
    layout, found, deletions = Layout(truth), set[int](), 0
    for region in predicted:
        key, mask = label_key(region.label), region.mask
        same = (it for it in layout.near(mask) if label_key(it.label) == key)
        matches = {id(it) for it in same if it.mask.iou(mask) >= GOOD_IOU} - found
        skipped = Mask.union(mask.shape, (it.mask for it in ignored if label_key(it.label) == key))
        found |= matches
        deletions += not matches and 2 * mask.overlap(skipped) <= mask.area
    return [region for region in truth if id(region) not in found], deletions
