"""Making a stored episode of a finished annotation."""

from collections.abc import Iterable
from dataclasses import replace

from insightseg_core.corrections import Kind, find_corrections
from insightseg_core.episodes import Episode, Review
from insightseg_core.errors import InputError
from insightseg_core.limits import check_regions
from insightseg_core.masks import Mask
from insightseg_core.regions import Layout, Prediction, Region


def check_review(review: Review) -> None:
    picture = review.picture
    check_regions(len(review.submitted) + len(review.ignored), picture.name)
    for region in (*review.submitted, *review.ignored):
        if region.mask.shape != picture.shape:
            sizes = ("{1}x{0}".format(*shape) for shape in (region.mask.shape, picture.shape))
            raise InputError("{}: a mask is {} but the image is {}".format(picture.name, *sizes))
        if review.policy.find(region.label) is None:
            raise InputError(
                f"{picture.name}: {region.label!r} is not among the labels {', '.join(review.policy.labels)}"
            )


def build_episode(review: Review, served: Prediction) -> Episode:
    """Bring a review to working resolution and find its corrections."""
    shape = review.picture.working_shape

    def fitted(regions: Iterable[Region]) -> tuple[Region, ...]:
        spelt = ((region, review.policy.find(region.label)) for region in regions if region.mask)
        return tuple(replace(region.resized(shape), label=label) for region, label in spelt if label)

    served = replace(replace(served, regions=()).resized(shape), regions=fitted(served.regions))
    submitted, ignored = fitted(review.submitted), fitted(review.ignored)
    # Where a label was given as boxes, only boxes can be compared.
    boxed = {region.label for region in (*submitted, *served.regions) if region.box_only}
    before, after = (
        [replace(r, mask=Mask.from_box(shape, r.mask.xyxy), box_only=True) if r.label in boxed else r for r in side]
        for side in (served.regions, submitted)
    )
    corrections = tuple(find_corrections(shape, before, after, ignored))
    erased = [edit for edit in corrections if edit.kind is Kind.FALSE]
    nearby = Layout(served.regions)
    specks = [  # what an eraser left of a region is no object
        r
        for r in submitted
        for old in nearby.near(r.mask)
        if r.id
        and r.id == old.id
        and 20 * r.mask.area < old.mask.area
        and any(e.mask.overlap(old.mask) for e in erased)
    ]
    submitted = tuple(r for r in submitted if not any(r is speck for speck in specks))
    return Episode(review.origin, review.picture, review.policy, served, submitted, ignored, corrections)
