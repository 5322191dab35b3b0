"""A click or a box on one picture or tile, answered with whatever memory's adapters are used for."""

import threading
from collections.abc import Callable, Sequence

from cachetools import LRUCache

from insightseg_core.data.clicking import Point
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Mask
from insightseg_core.data.regions import Prediction
from insightseg_core.learning.adapters.prompting import adapted_mask
from insightseg_core.memory.model import Snapshot
from insightseg_core.models.perception import Perception

_KEPT = 32  # first passes, for the images that annotators have open


class PromptAnswerer:
    def __init__(self, perception: Perception) -> None:
        self._perception = perception
        self._first_passes = LRUCache[tuple[object, ...], Prediction](_KEPT)
        self._lock = threading.Lock()

    def plain_mask(self, picture: Picture, box: Box | None, points: Sequence[Point]) -> Mask:
        return self._perception.outliner(picture).prompted(box, points)

    def mask(
        self,
        snapshot: Snapshot | None,
        label: str | None,
        first_pass: Callable[[Picture], Prediction],
        picture: Picture,
        box: Box | None,
        points: Sequence[Point],
    ) -> Mask:
        """All in the picture's working pixels. With None for a label, memory has nothing to add."""
        if snapshot is None or label is None:
            return self.plain_mask(picture, box, points)

        def regions() -> list[Mask]:
            """Kept until the adapters change, so that a click does not wait for each new lesson to be fitted."""
            key = picture.digest, picture.checksum, snapshot.adapters_id, label
            with self._lock:
                prediction = self._first_passes.get(key)
            prediction = prediction or first_pass(picture)
            with self._lock:
                self._first_passes[key] = prediction
            return [region.mask for region in prediction.regions if region.label == label]

        return adapted_mask(self._perception.outliner(picture), snapshot.adapters, label, box, points, regions)
