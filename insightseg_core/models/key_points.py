"""The objects that key points stand for."""

from dataclasses import replace

from insightseg_core.data.episodes import Submission
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import KeyPoint, Prediction, Region
from insightseg_core.models.perception import Perception


def objects_at_points(perception: Perception, submission: Submission, served: Prediction) -> list[Region]:
    """For each key point on no submitted region, all that the segmenter, a detector or `served` has at that point."""
    picture, policy = submission.picture, submission.policy
    sy, sx = (working / full for working, full in zip(picture.working_shape, picture.shape, strict=True))

    def is_outlined(point: KeyPoint) -> bool:
        own = policy.find(point.label)
        return any(point.lies_on(r.mask) and own in (None, policy.find(r.label)) for r in submission.submitted)

    found = []
    for point in (replace(p, x=p.x * sx, y=p.y * sy) for p in submission.points if not is_outlined(p)):
        boxes = [candidate.xyxy for candidate in perception.detect(picture, policy.labels)]
        around = [box for box in boxes if box[0] <= point.x < box[2] and box[1] <= point.y < box[3]]
        masks = [*perception.masks(picture, around), *(r.mask.resized(picture.working_shape) for r in served.regions)]
        clicked = perception.outliner(picture).prompted(None, [(point.x, point.y, True)])
        found.append(Region(point.label, Mask.union(clicked.shape, (clicked, *filter(point.lies_on, masks)))))
    return found
