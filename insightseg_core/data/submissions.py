"""Making a stored episode of a finished annotation."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from insightseg_core.data.corrections import CorrectionKind, find_corrections
from insightseg_core.data.episodes import Episode, Submission
from insightseg_core.data.images import WORKING_SIDE
from insightseg_core.data.limits import check_regions
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Layout, Prediction, Region, as_boxes
from insightseg_core.data.tiles import tiles_for
from insightseg_core.errors import InputError


def check_submission(submission: Submission) -> None:
    picture = submission.picture
    check_regions(len(submission.submitted) + len(submission.ignored) + len(submission.points), picture.name)
    for region in (*submission.submitted, *submission.ignored):
        if region.mask.shape != picture.shape:
            sizes = ("{1}x{0}".format(*shape) for shape in (region.mask.shape, picture.shape))
            raise InputError("{}: a mask is {} but the image is {}".format(picture.name, *sizes))
    for region in submission.submitted:
        if submission.policy.find(region.label) is None:
            raise InputError(
                f"{picture.name}: {region.label!r} is not among the labels {', '.join(submission.policy.labels)}"
            )


def build_episode(submission: Submission, served: Prediction) -> Episode:
    """Bring a submission to working resolution and find its corrections."""
    shape = submission.picture.working_shape

    def fitted(regions: Iterable[Region]) -> tuple[Region, ...]:
        spelt = ((region, submission.policy.find(region.label)) for region in regions if region.mask)
        return tuple(replace(region.resized(shape), label=label) for region, label in spelt if label)

    served = replace(replace(served, regions=()).resized(shape), regions=fitted(served.regions))
    submitted, ignored = fitted(submission.submitted), fitted(submission.ignored)
    if unknown := Mask.union(
        shape, (r.mask.resized(shape) for r in submission.ignored if not submission.policy.find(r.label))
    ):
        ignored += tuple(Region(label, unknown) for label in submission.policy.labels)
    # Where a label was given as boxes, only boxes can be compared.
    boxed = {region.label for region in (*submitted, *served.regions) if region.box_only}
    sides = as_boxes(served.regions, boxed), as_boxes(submitted, boxed)
    across = tiles_for(submission.picture, submitted or served.regions) if max(shape) > WORKING_SIDE else 1
    corrections = tuple(find_corrections(shape, *sides, ignored, across))
    erased = [edit for edit in corrections if edit.kind is CorrectionKind.FALSE]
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
    origin = submission.origin if submission.served is None else replace(submission.origin, live=True)
    return Episode(origin, submission.picture, submission.policy, served, submitted, ignored, corrections)


def narrowed(episode: Episode, labels: Collection[str]) -> Episode:
    """The episode as if only some of its labels had been asked for."""
    policy = episode.policy.only(labels)
    ignored = tuple(region for region in episode.ignored if region.label in labels)
    return build_episode(
        Submission(episode.origin, episode.picture, policy, episode.submitted, None, ignored), episode.served
    )
