"""What retiring an insight would change, on a few recent images."""

from collections.abc import Sequence
from dataclasses import dataclass

from insightseg_core.data.episodes import Episode
from insightseg_core.data.insights import Insight
from insightseg_core.data.masks import Box
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Layout, Prediction, Region
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.pipeline import Engine

MOST_IMAGES = 6
_SAME_OBJECT, _SAME_OUTLINE = 0.5, 0.98  # IoU


@dataclass(frozen=True)
class Change:
    episode: Episode
    before: Prediction
    after: Prediction
    gained: Sequence[Box]
    lost: Sequence[Box]
    redrawn: Sequence[Box]

    @property
    def boxes(self) -> list[Box]:
        return [*self.gained, *self.lost, *self.redrawn]

    def __bool__(self) -> bool:
        return bool(self.boxes)


def preview_retirement(engine: Engine, memory: Memory, insight: Insight) -> list[Change] | None:
    """One for each image that was tried, changed or not. Both sides are the local Worker's, without adapters.

    None while episodes wait to be derived anew, since predictions do without those.
    """
    if memory.outdated(engine.perception.encoder):
        return None
    episodes = list(filter(None, map(memory.episode, _recent(memory.view(), insight))))
    changes = []
    for policy in dict.fromkeys(episode.policy for episode in episodes):
        now, then = (engine.predictor(memory, policy, retired) for retired in ((), [insight.id]))
        for episode in (it for it in episodes if it.policy == policy):
            before, after = now(episode.picture), then(episode.picture)
            old, new = _matches(before.regions, after.regions), _matches(after.regions, before.regions)
            gained, lost = ([box for box, iou in side if iou < _SAME_OBJECT] for side in (new, old))
            redrawn = [box for box, iou in old if _SAME_OBJECT <= iou < _SAME_OUTLINE]
            changes.append(Change(episode, before, after, gained, lost, redrawn))
    return changes


def _recent(view: MemoryView, insight: Insight) -> list[str]:
    """The keys of the latest episodes of its labels. Half are the latest in which it was taught or fired, if any."""
    labels = set(map(label_key, insight.labels))
    present = ((it, view.controls.present_names(it.labels, it.origin.time)) for it in reversed(view.counted))
    asked = [record for record, names in present if labels & set(map(label_key, names))]
    own = {lesson.origin.key for lesson in view.lessons[insight.id]} | {
        it.origin.key for it, _ in view.firings[insight.id]
    }
    chosen = [*[it for it in asked if it.origin.key in own][: MOST_IMAGES // 2], *asked]
    by_image = {it.image: it.origin.key for it in reversed(chosen)}
    return [by_image[image] for image in dict.fromkeys(it.image for it in chosen)][:MOST_IMAGES]


def _matches(regions: Sequence[Region], others: Sequence[Region]) -> list[tuple[Box, float]]:
    """Each region's box, and its best IoU with one of the others that has its label."""
    layout, found = Layout(others), list[tuple[Box, float]]()
    for region in regions:
        same = (it.mask for it in layout.near(region.mask) if it.label == region.label)
        found.append((region.mask.xyxy, max(map(region.mask.iou, same), default=0)))
    return found
