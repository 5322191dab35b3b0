"""A click or a box on one picture or tile, answered with whatever memory's adapters are used for."""

import threading
from collections.abc import Callable, Sequence

from cachetools import LRUCache

from insightseg_core.data.clicking import Point
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Mask
from insightseg_core.data.regions import Prediction
from insightseg_core.learning.adapters.prompting import adapted_mask
from insightseg_core.learning.tiling import Tiling
from insightseg_core.learning.training import LabelPrior
from insightseg_core.memory.adapters import Basis
from insightseg_core.memory.model import Snapshot
from insightseg_core.models.perception import Perception

_KEPT = 32  # first passes, for the images that annotators have open


class PromptAnswerer:
    def __init__(self, perception: Perception) -> None:
        self._perception = perception
        self._first_passes = LRUCache[tuple[object, ...], tuple[Basis, Prediction]](_KEPT)
        self._tilings = LRUCache[tuple[object, ...], Tiling](_KEPT)
        self._lock = threading.Lock()

    def tiles_across(self, snapshot: Snapshot | None, labels: tuple[str, ...], picture: Picture) -> int:
        """As for a first pass, but without waiting for all of the memory to be fitted."""
        if snapshot is None or not picture.file:
            return 1
        with self._lock:
            if (key := (snapshot.digest, labels)) not in self._tilings:
                self._tilings[key] = Tiling.fit(snapshot.training_set(dict.fromkeys(labels, LabelPrior(()))))
            return self._tilings[key].across(picture)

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
            """Kept until the adapters change or work is taken back, so that clicks do not wait for new lessons."""
            key = picture.digest, picture.checksum, snapshot.adapters_id, label
            with self._lock:
                kept = self._first_passes.get(key)
            if kept is None or not kept[0].holds(snapshot):
                kept = Basis.of(snapshot, snapshot.episodes), first_pass(picture)
            with self._lock:
                self._first_passes[key] = kept
            return [region.mask for region in kept[1].regions if region.label == label]

        return adapted_mask(self._perception.outliner(picture), snapshot.adapters, label, box, points, regions)
