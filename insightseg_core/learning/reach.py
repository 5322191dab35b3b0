"""How much a few lessons may add to a prediction: regions of about the size that annotators have shown."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

from insightseg_core.data.boxes import ious, stack
from insightseg_core.data.regions import Layout, Region
from insightseg_core.learning.sources import ADDS, Findings
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.training import TrainingSet

# With lessons from n images, a region may be 1 + _GROWTH x n² times the largest shown: 3 times, 9, 19, and soon any.
_GROWTH = 2
_CONFIDENT = 0.8  # the score from which a region that needed no lesson is protected
_SAME_BOX = 0.5  # IoU


@cacheable
@dataclass(frozen=True)
class Reach:
    """Limits on the regions of one label that exist only because of its lessons. Areas are shares of the image."""

    insights: tuple[str, ...]
    """Those that add regions."""
    most_area: float
    """Of one region."""
    most_taken: float
    """Of all that lie on one confident region of another label, which they would be cut out of."""


def fit_reach(training: TrainingSet) -> dict[str, Reach]:
    fitted = {}
    for label in training.priors:
        adding = {insight.id for insight in training.insights_on(label, ADDS)}
        taught, largest, total = 0, 0.0, 0.0
        for episode in training.recent(label) if adding else ():
            truth = episode.truth(label)
            truth = truth[episode.weight[truth.cause] > 0]
            shares = truth.area / episode.regions.image_area
            taught += not adding.isdisjoint(episode.insight[truth.cause].tolist())
            largest, total = max(largest, float(shares.max(initial=0))), max(total, float(shares.sum()))
        if taught:
            factor = 1 + _GROWTH * taught**2
            fitted[label] = Reach(tuple(sorted(adding)), factor * largest, factor * total)
    return fitted


def within_reach(found: Findings, reaches: Mapping[str, Reach]) -> Findings:
    """The findings, less the regions that claim more than their lessons justify. Each of those is a likely error."""
    moved = stack(suppression.xyxy for suppression in found.suppressed)

    def is_added(region: Region) -> bool:
        """An object that only changes its label was there before."""
        taught = region.label in reaches and not set(region.insights).isdisjoint(reaches[region.label].insights)
        return taught and ious(stack([region.mask.xyxy]), moved).max(initial=0) < _SAME_BOX

    added = sorted(filter(is_added, found.regions), key=lambda region: -region.score)
    confident = Layout(region for region in found.regions if region.score >= _CONFIDENT and not is_added(region))
    taken: Counter[tuple[int, str]] = Counter()
    dropped = set()
    for region in added:
        reach, pixels = reaches[region.label], prod(region.mask.shape)
        others = (other for other in confident.near(region.mask) if other.label != region.label)
        takes = {(id(other), region.label): region.mask.overlap(other.mask) for other in others}
        too_much = any(taken[key] + area > reach.most_taken * pixels for key, area in takes.items())
        if too_much or region.mask.area > reach.most_area * pixels:
            dropped.add(id(region))
        else:
            taken.update(takes)
    kept = tuple(region for region in found.regions if id(region) not in dropped)
    return replace(found, regions=kept, expected_errors=found.expected_errors + len(dropped))
