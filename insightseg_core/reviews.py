"""Making a stored episode of a finished annotation."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from insightseg_core.corrections import Kind, find_corrections
from insightseg_core.episodes import Episode, Review
from insightseg_core.errors import InputError
from insightseg_core.limits import check_regions
from insightseg_core.masks import Mask
from insightseg_core.perception.perception import Perception
from insightseg_core.regions import KeyPoint, Layout, Prediction, Region


def check_review(review: Review) -> None:
    picture = review.picture
    check_regions(len(review.submitted) + len(review.ignored) + len(review.points), picture.name)
    for region in (*review.submitted, *review.ignored):
        if region.mask.shape != picture.shape:
            sizes = ("{1}x{0}".format(*shape) for shape in (region.mask.shape, picture.shape))
            raise InputError("{}: a mask is {} but the image is {}".format(picture.name, *sizes))
    for region in review.submitted:
        if review.policy.find(region.label) is None:
            raise InputError(
                f"{picture.name}: {region.label!r} is not among the labels {', '.join(review.policy.labels)}"
            )


def objects_at_points(perception: Perception, review: Review, served: Prediction) -> list[Region]:
    """For each key point on no submitted region, all that the segmenter, a detector or `served` has at that point."""
    picture, policy = review.picture, review.policy
    sy, sx = (working / full for working, full in zip(picture.working_shape, picture.shape, strict=True))

    def is_outlined(point: KeyPoint) -> bool:
        own = policy.find(point.label)
        return any(point.lies_on(r.mask) and own in (None, policy.find(r.label)) for r in review.submitted)

    found = []
    for point in (replace(p, x=p.x * sx, y=p.y * sy) for p in review.points if not is_outlined(p)):
        boxes = [candidate.xyxy for candidate in perception.detect(picture, policy.labels)]
        around = [box for box in boxes if box[0] <= point.x < box[2] and box[1] <= point.y < box[3]]
        masks = [*perception.masks(picture, around), *(r.mask.resized(picture.working_shape) for r in served.regions)]
        clicked = perception.prompted(picture, None, [(point.x, point.y, True)])
        found.append(Region(point.label, Mask.union(clicked.shape, (clicked, *filter(point.lies_on, masks)))))
    return found


def build_episode(review: Review, served: Prediction) -> Episode:
    """Bring a review to working resolution and find its corrections."""
    shape = review.picture.working_shape

    def fitted(regions: Iterable[Region]) -> tuple[Region, ...]:
        spelt = ((region, review.policy.find(region.label)) for region in regions if region.mask)
        return tuple(replace(region.resized(shape), label=label) for region, label in spelt if label)

    served = replace(replace(served, regions=()).resized(shape), regions=fitted(served.regions))
    submitted, ignored = fitted(review.submitted), fitted(review.ignored)
    if unknown := Mask.union(shape, (r.mask.resized(shape) for r in review.ignored if not review.policy.find(r.label))):
        ignored += tuple(Region(label, unknown) for label in review.policy.labels)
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


def narrowed(episode: Episode, labels: Collection[str]) -> Episode:
    """The episode as if only some of its labels had been asked for."""
    policy = episode.policy.only(labels)
    ignored = tuple(region for region in episode.ignored if region.label in labels)
    return build_episode(
        Review(episode.origin, episode.picture, policy, episode.submitted, None, ignored), episode.served
    )
